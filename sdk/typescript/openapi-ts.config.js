export default {
  input: "../../openapi/openapi.json",
  output: { path: "src/generated", module: { extension: ".js" } },
  plugins: [
    { name: "@hey-api/client-fetch", baseUrl: "http://127.0.0.1:8080", throwOnError: true },
    "@hey-api/typescript",
    "@hey-api/sdk",
  ],
  logs: { file: false },
};
