//! What makes a workload like real traffic: a browser's headers, an app's response, and the assets of one page.

/// The headers with which Chromium asks for a page of a site where the user has logged in.
pub fn browser_headers() -> impl Iterator<Item = String> {
    let cookie = format!("cookie: session={}; csrf={}; theme=dark", "5e".repeat(96), "c7".repeat(32));
    [
        "user-agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/156.0.0.0 Safari/537.36",
        "accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
        "accept-encoding: gzip, deflate, br, zstd",
        "accept-language: en-US,en;q=0.9",
        "referer: https://example.com/blog/an-earlier-post",
        r#"sec-ch-ua: "Chromium";v="156", "Not.A/Brand";v="24""#,
        "sec-ch-ua-mobile: ?0",
        r#"sec-ch-ua-platform: "Linux""#,
        "sec-fetch-dest: document",
        "sec-fetch-mode: navigate",
        "sec-fetch-site: same-origin",
        "priority: u=0, i",
    ]
    .map(String::from)
    .into_iter()
    .chain([cookie])
}

/// The headers of the app's response. `$request_id` differs each time, so HPACK cannot index those values.
pub const APP_HEADERS: [(&str, &str); 8] = [
    ("Cache-Control", "private, no-cache"),
    ("Content-Security-Policy", "default-src 'self'; object-src 'none'; base-uri 'self'"),
    ("Referrer-Policy", "same-origin"),
    ("Set-Cookie", "visit=$request_id; Path=/; Secure; HttpOnly; SameSite=Lax"),
    ("Vary", "Cookie, Accept-Language"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
    ("X-Runtime-Id", "$request_id"),
];

/// The file that holds a copy of the app's response body, against which clients check it.
pub const APP_PAGE: &str = "app.html";

pub fn app_body() -> String {
    "x".repeat(4000)
}

/// The names and sizes of one page's assets, from 400 bytes to 130 kB.
pub fn assets() -> impl Iterator<Item = (String, usize)> {
    let size = |n| (400.0 * 1.16_f64.powi(n)) as usize;
    (0..40).map(move |n| (format!("asset-{n}.{}", if n % 2 == 0 { "bin" } else { "html" }), size(n)))
}
