// An upload, a solve and an interpolation through the TypeScript package.

import * as residuum from "residuum";
import { fromNpy, toNpy } from "residuum";

declare const process: { argv: string[] };

function check(actual: unknown, expected: unknown) {
  const text = (value: unknown) => [...(value as number[])].map((n) => Number(n).toFixed(9)).join();
  if (text(actual) !== text(expected)) throw new Error(`${actual} is not ${expected}`);
}

async function fails(work: () => unknown) {
  const error = await (async () => work())().then(() => undefined, (error) => error);
  if (!error) throw new Error(`${work} did not fail`);
  return error;
}

const [baseUrl, auth] = process.argv.slice(2);
residuum.client.setConfig({ baseUrl, auth });
const { id } = (await residuum.createSession()).data;
const at = (name: string) => ({ path: { id, name } });

for (const Type of [Float64Array, Float32Array, Int32Array]) {
  const columns = new Type([9, 1, 4, 2, 5, 3, 6]).subarray(1);
  await residuum.putArrayFile({ ...at("u"), body: toNpy(columns, [2, 3], "F") });
  const back = await fromNpy((await residuum.getArrayFile(at("u"))).data);
  check([...back.shape, ...(back.data as Float64Array), +(back.data instanceof Type)], [2, 3, 1, 2, 3, 4, 5, 6, 1]);
}
await residuum.putArrayFile({ ...at("n"), body: toNpy(new BigInt64Array([2n ** 62n + 1n]), []) });
const scalar = await fromNpy((await residuum.getArrayFile(at("n"))).data);
check([scalar.shape.length, +(scalar.data[0] === 2n ** 62n + 1n)], [0, 1]);
await fails(() => toNpy(new Float64Array(3), [2, 2]));
await fails(() => fromNpy(toNpy(new Float64Array(3)).slice(0, -8)));
await fails(() => fromNpy(new Blob(["neither npy nor anything like it"])));

await residuum.putArrayFile({ ...at("b"), body: toNpy(new Float64Array([1, 4])) });
await residuum.putMatrix({ ...at("A"), body: { dense: [[2, -1], [-1, 2]] } });
check((await residuum.solve({ path: { id }, body: { matrix: "A", b: "b" } })).data.x, [2, 3]);
const solved = await residuum.solveFile({ ...at("A"), body: toNpy(new Float64Array([1, 1])) });
check((await fromNpy(solved.data)).data, [1, 1]);

const table = { values: [0, 1, 8, 27], axes: [[0, 1, 2, 3]] };
await residuum.fit({ path: { id }, body: { ...table, out: "s" } });
const values = await residuum.evaluateFile({ ...at("s"), body: toNpy(new Float64Array([1.5])) });
check((await fromNpy(values.data)).data, [3.375]);

const steps: residuum.Step[] = [{ op: "dot", x: "b", y: "b" }];
const job = (await residuum.startJob({ path: { id }, body: { steps } })).data.id;
let last: unknown;
for await (last of (await residuum.watchJob({ path: { id, job } })).stream);
check([(last as residuum.JobResponse).result?.results[0].values], [17]);

const problem: residuum.Problem = await fails(() => residuum.getEntry(at("absent")));
check([+(problem.code === "not_present")], [1]);
await residuum.deleteSession({ path: { id } });
