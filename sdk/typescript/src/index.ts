export * from "./generated/index.js";
export { client } from "./generated/client.gen.js";
export { type Client, createClient } from "./generated/client/index.js";
export * from "./npy.js";
