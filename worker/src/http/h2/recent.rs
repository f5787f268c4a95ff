//! What has been translated for `h2` lately. It takes a map of owned and checked fields, which costs more to make than
//! the rest of a small response, and less to clone.

use std::{cell::RefCell, hash::BuildHasher};

use foldhash::fast::FixedState;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::http::{Field, Name, date::Date};

/// Longer ones seldom come twice.
const MAX_VALUE: usize = 128;
const MAX_LINES: usize = 512;
const SLOTS: usize = 256;

thread_local! {
    /// By `Name`, the last field.
    static FIELDS: RefCell<[Option<(HeaderName, HeaderValue)>; Name::Other as usize]> =
        const { RefCell::new([const { None }; Name::Other as usize]) };
    static HEADS: RefCell<[Slot; SLOTS]> = const { RefCell::new([const { Slot::Seen(0) }; SLOTS]) };
}

/// All that a response's map is made from: its lines, and the date and the length that are added to them.
pub type Recipe<Lines> = (Lines, Option<Date>, Option<u64>);

enum Slot {
    /// A recipe with this hash has come once. Most never come again, and are not worth a copy.
    Seen(u64),
    Kept(Box<(Recipe<Vec<u8>>, HeaderMap)>),
}

pub fn field(Field { known, name, value }: Field<'_>) -> Result<(HeaderName, HeaderValue), http::Error> {
    let convert = || Ok::<_, http::Error>((HeaderName::from_bytes(name)?, HeaderValue::from_bytes(value)?));
    FIELDS.with_borrow_mut(|fields| match fields.get_mut(known as usize) {
        Some(Some(same)) if same.1.as_bytes() == value => Ok(same.clone()),
        Some(slot) if value.len() <= MAX_VALUE => Ok(slot.insert(convert()?).clone()),
        _ => convert(),
    })
}

/// What `make` gives, or has given for the same recipe.
pub fn head(
    recipe @ (lines, date, length): Recipe<&[u8]>,
    make: impl FnOnce() -> Result<HeaderMap, http::Error>,
) -> Result<HeaderMap, http::Error> {
    if lines.len() > MAX_LINES {
        return make();
    }
    let hash = FixedState::default().hash_one(recipe);
    HEADS.with_borrow_mut(|heads| {
        let slot = &mut heads[hash as usize % SLOTS];
        if let Slot::Kept(kept) = slot
            && let ((kept_lines, kept_date, kept_length), headers) = &**kept
            && (&kept_lines[..], *kept_date, *kept_length) == recipe
        {
            return Ok(headers.clone());
        }
        let headers = make()?;
        *slot = match *slot {
            Slot::Seen(seen) if seen == hash => Slot::Kept(Box::new(((lines.into(), date, length), headers.clone()))),
            _ => Slot::Seen(hash),
        };
        Ok(headers)
    })
}

#[cfg(test)]
mod tests {
    use crate::http::{Name, Response, Status, date, h2::write_response};

    #[test]
    fn heads_that_differ_in_one_part_are_never_confused() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..20_000 {
            let (cookie, length, date) = (random.u8(..40).to_string(), random.u64(..4), date::at(random.u64(..4)));
            let status = [Status::OK, Status::NO_CONTENT][random.usize(..2)];
            let response = Response::new(status, Some(length)).with(Name::SetCookie, &cookie);
            let head = write_response(&response, &date).unwrap();
            let values: Vec<_> = head.headers().values().map(|value| value.as_bytes()).collect();
            let length = length.to_string();
            assert_eq!(values, [cookie.as_bytes(), &date, length.as_bytes()][..2 + usize::from(status == Status::OK)]);
        }
    }
}
