import queued

client = queued.Client()
[imported] = client.jobs(name="import-products")
assert imported.result == {"products": 2500}, imported
report = client.wait(client.enqueue("nightly-report"), 30)
assert client.get(report.result).payload["subject"].startswith("2500 products"), report
