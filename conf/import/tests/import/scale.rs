//! The time of an import grows about as its number of locations does.

use std::fs;

use crate::try_import;

/// Returns the CPU time of this thread in clock ticks, which a busy machine does not stretch as it does the clock's.
fn cpu_ticks() -> u64 {
    let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

fn ticks_for(locations: usize) -> u64 {
    let location = |it: usize| match it % 4 {
        0 => format!("location /f{it}/ {{ root /srv/{it}; }}"),
        1 => format!("location /p{it}/ {{ proxy_pass http://127.0.0.1:{it}; }}"),
        2 => format!("location = /old{it} {{ return 301 /new{it}; }}"),
        _ => format!("location ~ ^/r{it}/(.*)$ {{ return 302 /s{it}/$1; }}"),
    };
    let text = format!("server {{ root /srv; {} }}", (0..locations).map(location).collect::<String>());
    let start = cpu_ticks();
    let import = try_import(&text).unwrap();
    assert!(import.is_complete && import.toml.matches("[[site.route]]").count() >= locations);
    cpu_ticks() - start
}

#[test]
fn eight_times_the_locations_take_far_less_than_the_square_of_that() {
    let (few, many) = (ticks_for(250), ticks_for(2000));
    assert!(many < 32 * few.max(1), "{few} and {many} ticks");
}
