// What every throw-away project does with the package: it lends a core to a broker, runs the main
// job there, and runs it again on this device alone.

export async function exercise({ about, connect, contribute, local }, { invite, admin, kernel }) {
  const request = { kernel, inputs: { values: new Uint32Array([1, 6, 27]) }, outputs: ["values"] };
  const { grant } = await about(invite);

  const volunteer = await contribute(invite, { name: "project", cores: 1, gpu: false });
  const remote = await connect(admin);
  const job = remote.run(request);
  const pooled = await Promise.race([job.result, volunteer.ended]);
  await Promise.all([remote.close(), volunteer.stop()]);

  const own = await local({ cores: 1 });
  const alone = await own.run(request).result;
  await own.close();

  const workers = job.progress.workers.map(({ name }) => name);
  return { grant, workers, pooled: [...pooled.values], alone: [...alone.values] };
}
