//! Tests removal, copy-on-write and recycling.

use super::*;

fn of(lines: &[(&str, &str)]) -> Fields {
    lines.iter().map(|(name, value)| Field::new(name.as_bytes(), value.as_bytes())).collect()
}

#[test]
fn no_change_to_shared_fields_reaches_the_other_holder() {
    let changes: [fn(&mut Fields); 4] = [
        |fields| fields.push(Name::SetCookie, "id=1"),
        |fields| fields.append(&of(&[("B", "2")])),
        |fields| fields.remove(Name::Vary),
        |fields| fields.retain(|field| !field.is("A")),
    ];
    for change in changes {
        let lines = [("Vary", "x"), ("A", "1")];
        let (cached, mut wanted) = (of(&lines), of(&lines));
        let mut shared = cached.share();
        change(&mut shared);
        change(&mut wanted);
        assert_eq!((&shared, shared.spans()), (&wanted, wanted.spans()));
        drop((shared, cached.share()));
        assert_eq!(cached, of(&lines));
    }
}

#[test]
fn a_recycled_store_keeps_nothing_of_its_last_head() {
    let mut first = Fields::default();
    let mut block = FieldsBlock::new(&mut first);
    block.add(b"Cookie", "id=1".len());
    block.copy_from(b"Cookie: id=1\r\n");
    let address = first.as_lines().as_ptr();
    drop(first);

    let second = of(&[("X_Real_IP", "1")]);
    assert_eq!(second.as_lines().as_ptr(), address);
    assert_eq!((second.as_lines(), second.iter().count()), (&b"X_Real_IP: 1\r\n"[..], 1));
    assert!(second.has_odd_name());
}

#[test]
fn removing_any_choice_of_lines_leaves_what_the_others_alone_would_make() {
    let lines = [("Host", "a"), ("X", ""), ("Vary", "bcd"), ("Long-Name", "e"), ("Host", "fg"), ("Y", "h")];
    let all = || lines.iter().map(|(name, value)| Field::new(name.as_bytes(), value.as_bytes()));
    for choice in 0..1 << lines.len() {
        let chooser = || {
            let mut bits = (0..).map(move |index| choice >> index & 1 == 1);
            move || bits.next().unwrap()
        };
        let (mut fields, mut keep, mut pick) = (all().collect::<Fields>(), chooser(), chooser());
        fields.retain(|_| keep());
        let wanted: Fields = all().filter(|_| pick()).collect();
        assert_eq!((&fields, fields.spans(), fields.present), (&wanted, wanted.spans(), wanted.present));
    }
}
