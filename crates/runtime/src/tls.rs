//! Why TLS failed, by OpenSSL's reason codes. Their numbers are those of `<openssl/sslerr.h>`.

use openssl::error::ErrorStack;
use std::error::Error;
use std::io;

/// `ERR_LIB_SSL`. Each of OpenSSL's libraries numbers its reasons apart.
const SSL_LIBRARY: i32 = 20;
const CERTIFICATE_VERIFY_FAILED: i32 = 134;
const UNEXPECTED_EOF: i32 = 294;
/// The alerts by which a server refuses a client's certificate: none, bad, unsupported, revoked, expired, unknown, of
/// an unknown authority, and required.
const CERTIFICATE_ALERTS: [i32; 8] = [1041, 1042, 1043, 1044, 1045, 1046, 1048, 1116];

fn has_reason(error: &(dyn Error + 'static), wanted: &[i32]) -> bool {
    let is_wanted =
        |entry: &openssl::error::Error| entry.library_code() == SSL_LIBRARY && wanted.contains(&entry.reason_code());
    // The source of an I/O error is not the error that it wraps, but that one's source.
    let mut causes = std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    });
    causes.any(|cause| cause.downcast_ref::<ErrorStack>().is_some_and(|stack| stack.errors().iter().any(is_wanted)))
}

/// Whether either side has refused the other's certificate, which no retry will change.
pub fn is_certificate_refused(error: &(dyn Error + 'static)) -> bool {
    has_reason(error, &[CERTIFICATE_VERIFY_FAILED]) || has_reason(error, &CERTIFICATE_ALERTS)
}

/// Whether the other side closed the connection in the middle of a handshake or a record.
pub fn is_cut_short(error: &(dyn Error + 'static)) -> bool {
    has_reason(error, &[UNEXPECTED_EOF])
}
