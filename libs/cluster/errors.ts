import { fieldOf } from "../sdk/merge-patch.js";

/** The API server answered with an error status. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  constructor(
    message: string,
    readonly status: number,
    /** The Status object's reason, such as `AlreadyExists`. */
    readonly reason: string,
    readonly retryAfterMs?: number,
  ) {
    super(message);
  }
}

/** The request got no answer. It may or may not have been carried out. */
export class UnreachableError extends Error {
  override readonly name = "UnreachableError";
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** What to add to the message of a connection that failed over the server's certificate. Empty for other failures. */
export function certificateFix(cause: unknown): string {
  const code = String((cause as NodeJS.ErrnoException | undefined)?.code);
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") return ". Check the kubeconfig's server and tls-server-name.";
  return /SELF_SIGNED|^UNABLE_TO_(GET_ISSUER|VERIFY)|CERT_SIGNATURE/.test(code)
    ? ". Check the kubeconfig's certificate-authority."
    : "";
}

/** `action` is in RBAC's words, such as `list pods in kube-system`. */
export function apiError(action: string, status: number, body: unknown, retryAfter?: string): ApiError {
  const said = String(fieldOf(body, "message") ?? (typeof body === "string" ? body.trim() : "")).slice(0, 2000);
  const seconds = Number(retryAfter ?? fieldOf(fieldOf(body, "details"), "retryAfterSeconds"));
  const message =
    status === 403 && / cannot \w+ resource /.test(said)
      ? `Not allowed to ${action} (403). Grant that in RBAC; \`reckon manifests\` prints the rules. The server said: ${said}`
      : status === 401
        ? `Could not ${action}: the API server does not accept these credentials (401). Check the kubeconfig.`
        : `Could not ${action}: ${said || "no reason given"} (${status})`;
  return new ApiError(
    message,
    status,
    String(fieldOf(body, "reason") ?? ""),
    seconds >= 0 ? seconds * 1000 : undefined,
  );
}
