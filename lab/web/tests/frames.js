// For `cargo xtask bench page`: the processor time of each frame while zooming, at few events and at a million.

import { MILLION, press, startLab } from "./support.js";

const lab = startLab();
for (const duration of ["20ms", "2s"]) {
  const { file } = lab.write(`run input --platform sim --duration ${duration}`, MILLION);
  const { page } = await lab.open("chromium", file);
  const session = await page.createCDPSession();
  await session.send("Performance.enable", { timeDomain: "threadTicks" });
  const busy = async () => {
    const { metrics } = await session.send("Performance.getMetrics");
    return 1000 * (metrics.find(({ name }) => name === "TaskDuration")?.value ?? NaN);
  };
  const frames = [];
  for (const key of "0++++++++++++------------".repeat(2)) {
    const before = await busy();
    await press(page, key);
    frames.push((await busy()) - before);
  }
  console.log(frames.join(" "));
  await page.close();
}
await lab.close();
