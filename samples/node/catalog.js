// Describes an item. It holds no telemetry code: the module given to --require adds that.
"use strict";

const express = require("express");

const pricesURL = process.env.PRICES_URL ?? "http://127.0.0.1:8082";

/**
 * @param {express.Request<{item: string}>} request
 * @param {express.Response} response
 * @returns {Promise<void>}
 */
async function describe(request, response) {
  const item = request.params.item;
  const reply = await fetch(`${pricesURL}/prices/${encodeURIComponent(item)}`);
  response.status(reply.ok ? 200 : 502).json({ item, price: await reply.json() });
}

express()
  .get("/items/:item", describe)
  .listen(Number(process.env.PORT ?? 8081), "127.0.0.1");
