/** Marks what belongs to an installation, or to one of its components. Selectors use these, so they never change. */
export function installationLabels(installation: string, component?: string): Record<string, string> {
  return {
    "app.kubernetes.io/name": "reckon",
    "app.kubernetes.io/instance": installation,
    ...(component && { "app.kubernetes.io/component": component }),
  };
}
