import queued

client = queued.Client()
[imported] = client.jobs(name="shop.import_products")
assert imported.result == 2500, imported
report = client.wait(client.enqueue("shop.nightly_report"), 30)
assert client.get(report.result).payload["subject"].startswith("2500 products"), report
