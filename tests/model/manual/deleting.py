"""The rules of purging and of retention."""

from tests.model.job import UNSUCCESSFUL


class Deleting:
    def dependants(self, job):
        jobs = self.kept() + self.open.new_jobs
        return [each for each in jobs if job.id in each.after or job in self.parents(each)]

    def may_purge(self, job):
        needing = self.dependants(job) + self.callers(job)
        return not job.is_live and not any(each.is_live for each in needing)

    def is_kept_for_a_retry(self, job):
        needing = self.callers(job) + (self.dependants(job) if job.state == "completed" else [])
        return any(each.state in UNSUCCESSFUL and not each.retried_as for each in needing)

    def has_outlived(self, job, kept):
        """Whether retention deletes a job that was not kept for a retry when it began."""
        if job.finished_at > self.now - kept or not self.may_purge(job):
            return False
        if job.state == "completed" and self.key_lasts(job):
            return False
        may_return = job.may_come_back and not job.retried_as
        return not may_return or any(each.state == "deleted" for each in self.parents(job))
