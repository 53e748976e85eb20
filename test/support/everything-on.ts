import { z } from "zod";

/** Every message of every stream, decrypted. */
export async function everythingOn(site) {
  const bus = await site.bus();
  const values = [];
  for (const stream of [bus.events, bus.decisions, bus.results, bus.timers, bus.state])
    for await (const batch of stream.scan())
      for (const message of batch) values.push(await stream.decode(message, z.unknown()));
  return JSON.stringify(values);
}
