"""A handler that enqueues a job, and reports its own tenant."""


def spawn(options, job):
    return {"tenant": job.tenant, "child": job.enqueue("child", **options)}
