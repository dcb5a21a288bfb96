// Tests a job that succeeds, one that is retried after a back-off, one that exhausts its attempts, and a parent job
// that waits for its child.

const assert = require("node:assert/strict");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

async function processJob(job) {
  if (job.attemptsMade < (job.data.failures ?? 0)) throw new Error("intentional failure");
  const children = Object.values(await job.getChildrenValues());
  return { sum: [...job.data.terms, ...children.map((child) => child.sum)].reduce((a, b) => a + b), failedAttempts: job.attemptsMade };
}

async function main(url) {
  const { hostname: host, port, username, password, pathname } = new URL(url);
  const options = { connection: { host, port, username, password, db: Number(pathname.slice(1)) } };
  const [queue, events, flows] = [new Queue("sums", options), new QueueEvents("sums", options), new FlowProducer(options)];
  await events.waitUntilReady();
  const worker = new Worker("sums", processJob, options);
  const waitForResult = async (job) => (await job).waitUntilFinished(events, 30_000);

  assert.deepEqual(await waitForResult(queue.add("plain", { terms: [1, 2.5] })), { sum: 3.5, failedAttempts: 0 });
  const retryOptions = { attempts: 3, backoff: { type: "fixed", delay: 100 } };
  assert.deepEqual(await waitForResult(queue.add("flaky", { terms: [4], failures: 2 }, retryOptions)), { sum: 4, failedAttempts: 2 });
  await assert.rejects(waitForResult(queue.add("failing", { terms: [0], failures: 9 }, retryOptions)), /intentional failure/);
  const child = { name: "child", queueName: "sums", data: { terms: [10] }, opts: { delay: 50, priority: 2 } };
  const { job } = await flows.add({ name: "parent", queueName: "sums", data: { terms: [1] }, children: [child] });
  assert.equal((await waitForResult(job)).sum, 11);
  assert.deepEqual(await queue.getJobCounts("completed", "failed"), { completed: 4, failed: 1 });

  await worker.close();
  await queue.obliterate();
  await Promise.all([queue, events, flows].map((client) => client.close()));
  console.log("a job ran, one was retried twice, one ran out of attempts, and a parent waited for its child");
}

main(process.argv[2]).catch((error) => {
  console.error(error);
  process.exit(1);
});
