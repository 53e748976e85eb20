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

/** NATS cannot serve the request just now, as during an election. The bus tries again for a while before it throws this. */
export class UnavailableError extends BusError {
  override readonly name: string = "UnavailableError";
}

/** No answer came, so the request may or may not have been carried out. */
export class BusTimeoutError extends UnavailableError {
  override readonly name = "BusTimeoutError";
}

/** A stream is gone, was made anew, or ends before a position that it once had. It ends the connection. */
export class LostDataError extends BusError {
  override readonly name = "LostDataError";
}

/** The NATS user lacks a permission. It ends the connection. */
export class NotPermittedError extends BusError {
  override readonly name = "NotPermittedError";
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
  tooManyConsumers: 10026,
  maxBytesRequired: 10113,
  maxBytesTooHigh: 10122,
  /** From NATS 2.11: another message to the subject is being replicated, and may yet fail to be stored. */
  rivalUnderWay: 10164,
} as const;

/** No leader, not the leader, stream or consumer offline, same message or subject under way, too many requests. */
const PASSING_CODES = [10008, 10009, 10118, 10119, 10158, 10163, 10167];

export interface ApiError {
  readonly code?: number;
  readonly err_code?: number;
  readonly description?: string;
}

export function errorFromApi(what: string, { code: status, err_code: code, description }: ApiError): BusError {
  const message = `${what}: ${description}`;
  if (code === JETSTREAM_CODES.wrongLastSequence || code === JETSTREAM_CODES.rivalUnderWay)
    return new WrongSequenceError(message, code);
  // A leader that is stepping down refuses a publish with a status alone.
  if (code ? PASSING_CODES.includes(code) : status === 503) return new UnavailableError(message, code);
  const full =
    code === JETSTREAM_CODES.insufficientResources ||
    code === JETSTREAM_CODES.accountResourcesExceeded ||
    (code === JETSTREAM_CODES.storeFailed && /maximum|no space/.test(description ?? ""));
  return full ? new BusFullError(message, code) : new BusError(message, code);
}

export function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof BusError && error.code !== undefined && codes.includes(error.code);
}
