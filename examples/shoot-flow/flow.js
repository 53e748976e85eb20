// A flow for shoot-schedule. It publishes what is known of each Shoot in the ConfigMap `<shoot>.info`, and takes that
// away when the Shoot is deleted or leaves the Seed. See docs/controllers/shoot-schedule.md.
export default async function flow(shoot, type, { task, progress, applyConfigMap, deleteConfigMap }) {
  if (task !== "reconcile") {
    await progress(50, "Withdrawing the cluster's description");
    await deleteConfigMap("info");
    return;
  }

  await progress(20, "Checking the Kubernetes version");
  const version = shoot.spec.kubernetes?.version;
  if (version !== undefined && !/^1\.\d+(\.\d+)?$/.test(version)) {
    // A retry cannot help, and this code says so: the Shoot is Failed until its spec changes.
    const error = new Error(`spec.kubernetes.version is "${version}". Use a version such as 1.34.1.`);
    throw Object.assign(error, { taskID: "check-version", codes: ["ERR_CONFIGURATION_PROBLEM"] });
  }

  await progress(60, "Publishing the cluster's description");
  await applyConfigMap("info", {
    technicalID: shoot.status.technicalID,
    seed: shoot.spec.seedName,
    kubernetesVersion: version ?? "default",
    hibernated: String(shoot.spec.hibernation?.enabled === true),
  });
}
