"""The figures of this run, merged into those of earlier runs in one JSON file."""

import json
import statistics
from datetime import UTC, datetime


class Results:
    """Section name, then row name, then: run, machine, samples (one a round) and error."""

    def __init__(self, path):
        self.path = path
        self.run = datetime.now(UTC).isoformat(timespec="seconds")
        self.sections = json.loads(path.read_text()) if path.exists() else {}

    def row(self, section, name):
        return self.sections.get(section, {}).get(name)

    def medians(self, section, name):
        """Empty for a row that failed in any round: a median of the lucky ones would flatter."""
        row = self.row(section, name)
        if not row or row["error"]:
            return {}
        samples = row["samples"]
        return {figure: statistics.median(s[figure] for s in samples) for figure in samples[0]}

    def record(self, section, name, machine, sample=None, error=None):
        rows = self.sections.setdefault(section, {})
        if rows.get(name, {}).get("run") != self.run:
            rows[name] = {"run": self.run, "machine": machine, "samples": [], "error": None}
        if error:
            rows[name]["error"] = error
        else:
            rows[name]["samples"].append(sample)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.sections, indent=1))
        draft.replace(self.path)
