from pathlib import Path

Path("products.csv").write_text("sku,price\n" + "".join(f"A{n},9.90\n" for n in range(2500)))
