//! What must hold for any bytes on a stream. The fuzz targets check the same properties.

use fastrand::Rng;

use crate::{
    message::{Field, Fields, Name, Response, Status, Version, date},
    proto::{
        h3::{
            ConnectionError, ControlEvent, ControlStreams, RequestDecoder, RequestEvent, RequestStreamError,
            frame::{HeaderReader, kind},
            qpack, response,
        },
        mux::{CONNECTION_SPECIFIC, NameClass, ValueClass},
    },
};

pub const MAX_HEAD: usize = 1 << 10;

pub type List = Vec<(Vec<u8>, Vec<u8>)>;

/// All that a request stream has yielded.
#[derive(Debug, Default, PartialEq)]
pub struct Transcript {
    pub head: String,
    pub body: Vec<u8>,
    pub trailers: Option<Fields>,
    pub overhead: usize,
    pub error: Option<RequestStreamError>,
}

/// Splits `wire` into parts of random lengths, none of them empty.
fn split<'a>(mut wire: &'a [u8], random: &mut Rng) -> Vec<&'a [u8]> {
    let longest = 1 << random.u8(..9);
    std::iter::from_fn(|| wire.split_off(..random.usize(1..=longest).min(wire.len().max(1)))).collect()
}

pub fn read_request(parts: &[&[u8]]) -> Transcript {
    let (mut decoder, mut transcript, mut declared) = (RequestDecoder::new(MAX_HEAD), Transcript::default(), None);
    let read = parts.iter().copied().try_for_each(|mut input| {
        while let Some(event) = decoder.decode(&mut input)? {
            match event {
                RequestEvent::Head(head) => {
                    let (head, defect) = head.into_request(Version::Http3, false);
                    assert!(head.fields.as_lines().len() <= MAX_HEAD);
                    assert!(head.fields.iter().all(|field| !field.value.iter().any(|byte| b"\r\n\0".contains(byte))));
                    let (method, lines) = (head.method.as_str(), head.fields.as_lines().escape_ascii());
                    transcript.head = format!("{method} {} {lines} {defect:?}", head.uri.as_str());
                    declared = head.length;
                    decoder.expect_length(declared);
                }
                RequestEvent::Data(bytes) => transcript.body.extend_from_slice(bytes),
                RequestEvent::Trailers(trailers) => transcript.trailers = Some(trailers),
                RequestEvent::Overhead => transcript.overhead += 1,
            }
        }
        assert!(input.is_empty() && decoder.buffered() <= 4 * MAX_HEAD);
        Ok(())
    });
    transcript.error = read.and_then(|()| decoder.finish()).err();
    let length = transcript.body.len() as u64;
    assert!(declared.is_none_or(|declared| length == declared || length < declared && transcript.error.is_some()));
    transcript
}

pub fn read_unidirectional(parts: &[&[u8]]) -> (Vec<ControlEvent>, Option<ConnectionError>) {
    let (mut streams, mut events) = (ControlStreams::default(), Vec::new());
    let read = parts.iter().copied().try_for_each(|mut input| {
        while events.last() != Some(&ControlEvent::UnknownStream)
            && let Some(event) = streams.decode(2, &mut input)?
        {
            events.push(event);
        }
        Ok(())
    });
    (events, read.err())
}

/// Checks that a stream of either kind has the same effect however it is split.
pub fn splitting_changes_nothing(wire: &[u8], random: &mut Rng) {
    let parts = split(wire, random);
    assert_eq!(read_request(&[wire]), read_request(&parts));
    assert_eq!(read_unidirectional(&[wire]), read_unidirectional(&parts));
}

pub fn decode(section: &[u8]) -> Option<List> {
    let mut list = List::new();
    qpack::decode(section, |header| list.push((header.name.to_vec(), header.value.to_vec())))?;
    // The longest entry of the static table has 76 bytes, and takes two to name.
    assert!(list.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() <= 76 * section.len());
    Some(list)
}

/// Checks that the valid fields of a section are unchanged when they are sent as trailers, and as a head.
pub fn fields_round_trip(section: &[u8]) {
    let mut valid = decode(section).unwrap_or_default();
    valid.retain(|(name, value)| match NameClass::of(name) {
        NameClass::Regular(Name::Host | Name::ContentLength | Name::Date) => false,
        NameClass::Regular(known) => {
            !known.is_among(&CONNECTION_SPECIFIC) && ValueClass::of(value) == ValueClass::Valid
        }
        _ => false,
    });
    let upper_case: Vec<_> = valid.iter().map(|(name, _)| name.to_ascii_uppercase()).collect();
    let fields: Fields = upper_case.iter().zip(&valid).map(|(name, (_, value))| Field::new(name, value)).collect();
    let read_back = |wire: Vec<u8>| {
        let mut rest = &wire[..];
        let header = HeaderReader::default().read(&mut rest).unwrap();
        assert_eq!((header.kind, header.length), (kind::HEADERS, rest.len() as u64));
        decode(rest).unwrap()
    };
    let (mut trailers, mut head, date) = (Vec::new(), Vec::new(), date::at(0));
    response::write_trailers(&mut trailers, &fields);
    assert_eq!(read_back(trailers), valid);

    let status = 200 + section.len() as u16 % 4;
    response::write_head(&mut head, &Response::of(Status(status), fields, Some(7)), &date);
    valid.insert(0, (b":status".into(), status.to_string().into()));
    valid.extend([(b"date".into(), date.to_vec()), (b"content-length".into(), b"7".into())]);
    assert_eq!(read_back(head), valid);
}
