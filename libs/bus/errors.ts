/** The bus could not do what was asked. A service starts its membership again; a command reports it. */
export class BusError extends Error {
  override readonly name: string = "BusError";
  constructor(
    message: string,
    /** JetStream's `err_code`, if it answered. */
    readonly code?: number,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** A compare-and-set lost: the subject's last message was not the expected one. */
export class WrongSequenceError extends BusError {
  override readonly name = "WrongSequenceError";
}

/** The stream or the server has no room. Nothing was stored, so the publish can be tried again. */
export class BusFullError extends BusError {
  override readonly name = "BusFullError";
}

export const JETSTREAM_CODES = {
  insufficientResources: 10023,
  accountResourcesExceeded: 10002,
  noMessage: 10037,
  insufficientStorage: 10047,
  deleteFailed: 10057,
  streamNameInUse: 10058,
  streamNotFound: 10059,
  wrongLastSequence: 10071,
  storeFailed: 10077,
  sequenceNotFound: 10043,
  consumerNotFound: 10014,
} as const;

export function errorFromApi(
  what: string,
  { err_code: code, description }: { err_code?: number; description?: string },
): BusError {
  const message = `${what}: ${description}`;
  if (code === JETSTREAM_CODES.wrongLastSequence) return new WrongSequenceError(message, code);
  const full =
    code === JETSTREAM_CODES.insufficientResources ||
    code === JETSTREAM_CODES.accountResourcesExceeded ||
    (code === JETSTREAM_CODES.storeFailed && /maximum|no space/.test(description ?? ""));
  return full ? new BusFullError(message, code) : new BusError(message, code);
}

export function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof BusError && error.code !== undefined && codes.includes(error.code);
}
