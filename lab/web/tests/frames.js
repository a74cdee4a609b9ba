// For `cargo xtask bench page`: the processor time of each frame while zooming, at few events and at a million.

import { MILLION, settle, startLab } from "./support.js";

const lab = await startLab();
for (const duration of ["20ms", "2s"]) {
  const { page } = await lab.open(`run input --platform sim --duration ${duration}`, MILLION);
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable", { timeDomain: "threadTicks" });
  const busy = async () => {
    const { metrics } = await session.send("Performance.getMetrics");
    return 1000 * (metrics.find(({ name }) => name === "TaskDuration")?.value ?? NaN);
  };
  const frames = [];
  for (const key of "0++++++++++++------------".repeat(2)) {
    const before = await busy();
    await page.keyboard.press(key);
    await settle(page);
    frames.push((await busy()) - before);
  }
  console.log(frames.join(" "));
  await page.close();
}
await lab.close();
