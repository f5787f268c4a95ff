//! Range requests (RFC 9110 section 14).

use std::ops::Range;

use super::{Name, Response, Status};

/// The most ranges in a request. A request for more gets the whole representation.
const MAX_PARTS: usize = 64;

/// The result of evaluating a `Range` field.
#[derive(Debug, PartialEq, Eq)]
pub enum RangeSelection {
    Whole,
    /// One or more non-empty ranges, in the client's order.
    Parts(Vec<Range<u64>>),
    Unsatisfiable,
}

/// Evaluates a `Range` value. The value is ignored if it is malformed, uses another unit, or asks for more bytes than
/// the whole representation has.
pub fn select(value: &[u8], length: u64) -> RangeSelection {
    match parts(value, length) {
        Some(parts) if parts.is_empty() => RangeSelection::Unsatisfiable,
        Some(parts) => RangeSelection::Parts(parts),
        None => RangeSelection::Whole,
    }
}

/// Turns the head of a 200 whose body has this `length` into that of a 206, which is `multipart/byteranges` for several
/// `parts` (RFC 9110 section 15.3.7). Returns the new body: texts, each followed by a range. Either may be empty.
pub fn frame(response: &mut Response, parts: &[Range<u64>], length: u64) -> Vec<(String, Range<u64>)> {
    let fields = &mut response.fields;
    let frames = if let [part] = parts {
        fields.set(Name::ContentRange, describe(part, length));
        vec![(String::new(), part.clone())]
    } else {
        let boundary = format!("{:032x}", fastrand::u128(..));
        let content_type =
            String::from_utf8_lossy(fields.get(Name::ContentType).unwrap_or(b"application/octet-stream"));
        let head = |part| {
            let range = describe(part, length);
            format!("\r\n--{boundary}\r\nContent-Type: {content_type}\r\nContent-Range: {range}\r\n\r\n")
        };
        let end = (format!("\r\n--{boundary}--\r\n"), 0..0);
        let frames = parts.iter().map(|part| (head(part), part.clone())).chain([end]).collect();
        fields.set(Name::ContentType, format!("multipart/byteranges; boundary={boundary}"));
        frames
    };
    response.length = Some(frames.iter().map(|(text, part)| text.len() as u64 + part.end - part.start).sum());
    (response.status, response.phrase) = (Status::PARTIAL_CONTENT, None);
    frames
}

/// Formats the value of `Content-Range`.
fn describe(part: &Range<u64>, length: u64) -> String {
    format!("bytes {}-{}/{length}", part.start, part.end - 1)
}

fn parts(value: &[u8], length: u64) -> Option<Vec<Range<u64>>> {
    let (unit, set) = str::from_utf8(value).ok()?.split_once('=')?;
    let specs = || set.split(',').map(str::trim_ascii).filter(|spec| !spec.is_empty());
    if length == 0 || !unit.eq_ignore_ascii_case("bytes") || !(1..=MAX_PARTS).contains(&specs().count()) {
        return None;
    }
    let mut parts = specs().map(|spec| part(spec, length)).collect::<Option<Vec<_>>>()?;
    parts.retain(|part| !part.is_empty());
    parts.iter().try_fold(length, |left, part| left.checked_sub(part.end - part.start))?;
    Some(parts)
}

/// Parses one range. The result is empty if the range lies past the end.
fn part(spec: &str, length: u64) -> Option<Range<u64>> {
    match spec.split_once('-')? {
        ("", suffix) => Some(length.saturating_sub(number(suffix)?)..length),
        (first, "") => Some(number(first)?..length),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(length))
        }
    }
}

fn number(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_lie_within_the_whole_and_add_up_to_no_more() {
        let mut random = fastrand::Rng::with_seed(14);
        let numbers = ["", "0", "1", "7", "99", "100", "18446744073709551615", "99999999999999999999999", "+1", "-"];
        let mut selected = 0;
        for _ in 0..20_000 {
            let (count, length) = (random.usize(1..4), random.u64(..120));
            let mut number = || numbers[random.usize(..numbers.len())];
            let specs: Vec<_> = (0..count).map(|_| format!("{}-{}", number(), number())).collect();
            if let RangeSelection::Parts(parts) = select(format!("bytes={}", specs.join(", ")).as_bytes(), length) {
                assert!(parts.iter().all(|part| part.start < part.end && part.end <= length), "{specs:?}");
                assert!(parts.iter().map(|part| part.end - part.start).sum::<u64>() <= length, "{specs:?}");
                selected += 1;
            }
        }
        assert!(selected > 1000);
    }
}
