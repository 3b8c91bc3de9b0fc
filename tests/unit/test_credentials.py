"""Where commands look for the DSN that a unit takes as a credential."""

import pytest

from queued.service import unit

DELIVERED = "/run/credentials/queued@test.service/dsn"


@pytest.mark.parametrize(
    ("setting", "is_stored", "expected"),
    [
        ("ImportCredential=dsn", True, "store"),
        ("ImportCredential = d*", True, "store"),
        ("ImportCredential=dsn", False, DELIVERED),  # It is missing, which the command reports.
        ("ImportCredential=*", False, None),
        ("ImportCredential=mail.*", True, None),
        ("#ImportCredential=dsn", True, None),
        ("LoadCredential=dsn", True, "store"),
        ("LoadCredential=dsn:/srv/%i/dsn", True, "/srv/test/dsn"),
        ("LoadCredentialEncrypted=dsn:/srv/dsn", True, DELIVERED),
    ],
)
def test_a_stopped_units_credential_is_found(setting, is_stored, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(unit, "_systemctl", lambda verb, name: f"[Service]\n{setting}\n")
    monkeypatch.setattr(unit, "_CREDENTIAL_STORES", [tmp_path])
    if is_stored:
        (tmp_path / "dsn").write_text("dbname=shop")
    found = unit.Unit("queued@test.service", "queued", "", [], {}, tmp_path, pid=0).dsn_credential()
    assert (found and str(found)) == (str(tmp_path / "dsn") if expected == "store" else expected)
