// Reads counters through node-redis's cache, and prints the number of stale reads. See redis_py.py.

const { createClient } = require("redis");

const READS_PER_OWN_WRITE = 37;

async function countStaleReads(port, keyCount, readCount) {
  const socket = { host: "127.0.0.1", port, reconnectStrategy: false, socketTimeout: 30_000 };
  const uncached = await createClient({ socket }).connect();
  const cached = await createClient({ socket, RESP: 3, clientSideCache: { ttl: 0, maxEntries: keyCount } }).connect();
  let staleCount = 0;
  for (let index = 0; index < readCount; index++) {
    const key = `counter:${index % keyCount}`;
    if (index % READS_PER_OWN_WRITE === 0) await cached.incr(key);
    const [currentValue] = await uncached.mGet([key]);
    await cached.ping();
    if (Number(await cached.get(key)) < Number(currentValue)) staleCount++;
  }
  await Promise.all([uncached.close(), cached.close()]);
  return staleCount;
}

countStaleReads(...process.argv.slice(2).map(Number)).then((staleCount) => console.log(String(staleCount)));
