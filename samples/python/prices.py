"""Prices an item. It holds no telemetry code: opentelemetry-instrument adds that."""

import os

import requests
from flask import Flask

STOCK_URL = os.environ.get("STOCK_URL", "http://127.0.0.1:8083")

app = Flask(__name__)


@app.get("/prices/<int:item>")
def price(item: int) -> tuple[dict[str, int | str], int]:
    """Ask for the item's stock, and charge more for what is scarce."""
    reply = requests.get(f"{STOCK_URL}/stock/{item}", timeout=20)
    if not reply.ok:
        return {"error": "the stock is not known"}, 502
    return {"cents": 1200 if reply.json()["stock"] < 10 else 900}, 200


if __name__ == "__main__":
    app.run(host="127.0.0.1", port=int(os.environ.get("PORT", "8082")))
