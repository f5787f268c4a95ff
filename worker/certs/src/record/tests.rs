//! Tests when a certificate is renewed, and when a failed order is retried.

use super::*;

const DAY: i64 = 24 * HOUR;
const NOW: i64 = 20_000 * DAY;
const LIFE: Range<i64> = NOW..NOW + 90 * DAY;

fn received_at(now: i64) -> Record {
    Record::default().next("1", &LIFE, now, false)
}

/// Returns the pauses after each of `count` such failures.
fn delays(failure: &Failure, count: usize) -> Vec<i64> {
    let mut record = Record::default();
    let fail = |_| {
        record.back_off(Some(failure), "", None, NOW);
        record.due(NOW) - NOW
    };
    (0..count).map(fail).collect()
}

#[test]
fn a_certificate_of_any_lifetime_is_renewed_with_a_third_left() {
    for life in [60, 6 * DAY, 90 * DAY] {
        assert_eq!(Record::default().next("1", &(NOW..NOW + life), NOW, false).due(NOW), NOW + life / 3 * 2);
    }
}

#[test]
fn the_window_gives_a_random_point_that_stays_until_the_window_moves() {
    let window = NOW + 50 * DAY..NOW + 52 * DAY;
    let mut records = [(); 20].map(|()| received_at(NOW));
    for record in &mut records {
        assert!(record.follow_window(window.clone(), &LIFE) && !record.follow_window(window.clone(), &LIFE));
        assert!((window.start..=window.end).contains(&record.due(NOW)));
    }
    assert!(records.iter().any(|record| record.renew_at != records[0].renew_at));
    records[0].follow_window(NOW - 2 * DAY..NOW - DAY, &LIFE);
    records[1].follow_window(LIFE.end..LIFE.end + DAY, &LIFE);
    assert_eq!([records[0].due(NOW), records[1].due(NOW)], [NOW, NOW + 75 * DAY]);
}

#[test]
fn an_authority_that_always_asks_for_renewal_gets_ever_longer_pauses() {
    let mut record = received_at(NOW);
    let pauses = [(); 4].map(|()| {
        record.follow_window(0..1, &LIFE);
        let pause = record.due(NOW) - NOW;
        record = record.next("2", &LIFE, NOW, false);
        pause
    });
    assert_eq!(pauses, [0, 30, 2 * MINUTE, 15 * MINUTE]);
}

#[test]
fn a_wrong_clock_neither_renews_in_a_loop_nor_lets_a_certificate_expire() {
    for wrong in [NOW + 400 * DAY, NOW - 400 * DAY] {
        let record = received_at(wrong);
        assert_eq!(record.due(wrong), wrong + 60 * DAY);
        assert!(record.due(NOW) <= NOW + 60 * DAY, "after the clock is corrected");
    }
    let mut record = Record::default();
    record.back_off(None, "", None, NOW + 400 * DAY);
    assert_eq!(record.due(NOW), NOW + 2);
}

#[test]
fn a_clock_that_is_ahead_by_less_than_a_lifetime_does_not_make_each_window_due_at_once() {
    for days in [59, 65, 80, 87] {
        let now = NOW + days * DAY;
        let mut record = received_at(now);
        record.follow_window(NOW + 59 * DAY..NOW + 61 * DAY, &LIFE);
        assert_eq!(record.due(now), now + (90 - days) * DAY / 3);
    }
}

#[test]
fn retries_back_off_up_to_a_limit() {
    let outages = delays(&Failure::outage(""), 100);
    assert!(outages[0] == 2 && outages[..9].is_sorted() && (15 * MINUTE..=18 * MINUTE).contains(&outages[99]));
    let refusals = delays(&Failure::refusal(""), 100);
    assert!(refusals[..5].iter().sum::<i64>() > HOUR && (6 * HOUR..8 * HOUR).contains(&refusals[99]));
}

#[test]
fn a_certificate_gets_another_attempt_before_it_expires() {
    let mut record = received_at(NOW);
    record.back_off(Some(&Failure::refusal("")), "", Some(NOW + 20), NOW);
    assert_eq!(record.due(NOW), NOW + 10);
}

#[test]
fn new_settings_end_a_pause_unless_the_authority_has_asked_for_it() {
    let mut record = received_at(NOW);
    record.back_off(Some(&Failure::refusal("")), "old", None, NOW);
    assert!(!record.retry_if_changed("old") && record.retry_if_changed("new") && record.due(NOW) == NOW);
    let limited = Failure { retry_after: Some(DAY), ..Failure::new(FailureKind::RateLimit, "") };
    record.back_off(Some(&limited), "old", Some(NOW + HOUR), NOW);
    assert!(!record.retry_if_changed("new") && record.due(NOW) > NOW + DAY);
}
