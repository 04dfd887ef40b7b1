// Applies a task's file, follows its output, and exits with its code: node apply.js FILE

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const PROTOS = fileURLToPath(new URL("../../proto", import.meta.url));
const FINISHED = ["RUN_STATUS_DONE", "RUN_STATUS_FAILED", "RUN_STATUS_STOPPED"];
const MOST_RECONNECTS = 60;

const { SKERRY_ADDRESS, SKERRY_TOKEN, SKERRY_CA_FILE, SKERRY_PROJECT: project } = process.env;

function connect() {
  const definition = protoLoader.loadSync("skerry/runs/v1/runs.proto", {
    includeDirs: [PROTOS],
    keepCase: true,
    enums: String,
    longs: Number,
    defaults: true,
  });
  const { RunService } = grpc.loadPackageDefinition(definition).skerry.runs.v1;
  const credentials = SKERRY_ADDRESS.startsWith("https://")
    ? grpc.credentials.createSsl(SKERRY_CA_FILE ? readFileSync(SKERRY_CA_FILE) : null)
    : grpc.credentials.createInsecure();
  return new RunService(SKERRY_ADDRESS.replace(/^https:\/\/|\/$/g, ""), credentials);
}

function authorization() {
  const metadata = new grpc.Metadata();
  metadata.set("authorization", `Bearer ${SKERRY_TOKEN}`);
  return metadata;
}

function apply(runs, yaml) {
  const request = { project, yaml, request_id: randomUUID() };
  return new Promise((resolve, reject) => {
    const answered = (error, run) => (error ? reject(error) : resolve(run));
    runs.ApplyRun(request, authorization(), { deadline: Date.now() + 30_000 }, answered);
  });
}

// A restart of the server ends a stream with UNAVAILABLE, and it can be opened again.
async function* resuming(open) {
  for (let failures = 0; ; failures++) {
    try {
      for await (const message of open()) {
        failures = 0;
        yield message;
      }
      return;
    } catch (error) {
      if (error.code !== grpc.status.UNAVAILABLE || failures >= MOST_RECONNECTS) throw error;
      await setTimeout(1000);
    }
  }
}

async function followLogs(runs, run) {
  const request = { project, name: run.id, attempt: 1, follow: true, offset: 0 };
  for await (const chunk of resuming(() => runs.StreamLogs(request, authorization()))) {
    await new Promise((written) => process.stdout.write(chunk.data, written));
    request.offset = chunk.offset + chunk.data.length;
  }
}

async function finished(runs, run) {
  const request = { project, name: run.id };
  for await (const latest of resuming(() => runs.WatchRun(request, authorization()))) {
    if (FINISHED.includes(latest.status)) return latest;
  }
  throw new Error(`The server stopped reporting on ${run.name}.`);
}

async function main(file) {
  if (!(file && SKERRY_ADDRESS && SKERRY_TOKEN)) {
    console.error("Set SKERRY_ADDRESS and SKERRY_TOKEN, and run: node apply.js FILE");
    return 2;
  }
  const runs = connect();
  try {
    const applied = await apply(runs, readFileSync(file, "utf8"));
    await followLogs(runs, applied);
    const run = await finished(runs, applied);
    console.error(`${run.name}: ${run.status}`);
    return run.status === "RUN_STATUS_DONE" ? 0 : run.jobs[0]?.attempts.at(-1)?.exit_code || 1;
  } finally {
    runs.close();
  }
}

process.exitCode = await main(process.argv[2]).catch((error) => {
  console.error(`Error: ${error.message}`);
  return 1;
});
