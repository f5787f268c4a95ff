//! The field names that Turnpike itself acts on.

macro_rules! names {
    ($($variant:ident = $text:literal,)*) => {
        /// A well-known field name. As an enum, it lets a field be found without comparing text.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Name {
            $($variant,)*
            /// Any name that is not listed.
            Other,
        }

        impl Name {
            /// Returns the name that this token spells, in any letter case.
            pub fn of(token: &[u8]) -> Self {
                let (name, text) = match fingerprint(token) {
                    $(fingerprint if fingerprint == const { self::fingerprint($text.as_bytes()) } => (Self::$variant, $text),)*
                    _ => return Self::Other,
                };
                if token == text.as_bytes() || token.eq_ignore_ascii_case(text.as_bytes()) { name } else { Self::Other }
            }

            #[inline]
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Other => "",
                }
            }
        }

        #[test]
        fn each_name_is_known_in_any_case_and_by_all_its_letters() {
            for (name, text) in [$((Name::$variant, $text),)*] {
                for spelling in [text, &text.to_lowercase(), &text.to_uppercase()] {
                    assert_eq!(Name::of(spelling.as_bytes()), name);
                }
                for place in 0..text.len() {
                    let mut misspelled = text.as_bytes().to_vec();
                    misspelled[place] = b'_';
                    assert_eq!(Name::of(&misspelled), Name::Other);
                }
            }
        }
    };
}

names! {
    Host = "Host",
    Accept = "Accept",
    AcceptEncoding = "Accept-Encoding",
    AcceptRanges = "Accept-Ranges",
    Allow = "Allow",
    Authorization = "Authorization",
    CacheControl = "Cache-Control",
    Connection = "Connection",
    ContentEncoding = "Content-Encoding",
    ContentLength = "Content-Length",
    ContentLocation = "Content-Location",
    ContentRange = "Content-Range",
    ContentType = "Content-Type",
    Cookie = "Cookie",
    Date = "Date",
    ETag = "ETag",
    Expect = "Expect",
    Forwarded = "Forwarded",
    IfMatch = "If-Match",
    IfModifiedSince = "If-Modified-Since",
    IfNoneMatch = "If-None-Match",
    IfRange = "If-Range",
    IfUnmodifiedSince = "If-Unmodified-Since",
    KeepAlive = "Keep-Alive",
    LastModified = "Last-Modified",
    Link = "Link",
    Location = "Location",
    Proxy = "Proxy",
    ProxyAuthenticate = "Proxy-Authenticate",
    ProxyAuthorization = "Proxy-Authorization",
    ProxyConnection = "Proxy-Connection",
    Range = "Range",
    Referer = "Referer",
    Refresh = "Refresh",
    RetryAfter = "Retry-After",
    SetCookie = "Set-Cookie",
    Te = "TE",
    TransferEncoding = "Transfer-Encoding",
    Upgrade = "Upgrade",
    UserAgent = "User-Agent",
    Vary = "Vary",
    Via = "Via",
    WwwAuthenticate = "WWW-Authenticate",
    XAccelBuffering = "X-Accel-Buffering",
    XAccelCharset = "X-Accel-Charset",
    XAccelExpires = "X-Accel-Expires",
    XAccelLimitRate = "X-Accel-Limit-Rate",
    XAccelRedirect = "X-Accel-Redirect",
    XForwardedFor = "X-Forwarded-For",
    XForwardedHost = "X-Forwarded-Host",
    XForwardedProto = "X-Forwarded-Proto",
    XLighttpdSendFile = "X-LIGHTTPD-send-file",
    XLiteSpeedLocation = "X-LiteSpeed-Location",
    XRealIp = "X-Real-IP",
    XRequestId = "X-Request-Id",
    XSendfile = "X-Sendfile",
    XSendfile2 = "X-Sendfile2",
}

impl Name {
    /// The hop-by-hop fields (RFC 9110 section 7.6.1), and `Content-Length`, which each hop writes itself.
    pub const HOP_BY_HOP: [Self; 9] = [
        Self::Connection,
        Self::ContentLength,
        Self::KeepAlive,
        Self::ProxyAuthenticate,
        Self::ProxyAuthorization,
        Self::ProxyConnection,
        Self::Te,
        Self::TransferEncoding,
        Self::Upgrade,
    ];

    #[inline]
    pub fn is_among(self, names: &[Self]) -> bool {
        self.bit() & Self::set(names) != 0
    }

    #[inline]
    pub(crate) fn set(names: &[Self]) -> u64 {
        names.iter().fold(0, |set, name| set | name.bit())
    }

    /// Returns the name's bit in a set of names.
    pub(crate) fn bit(self) -> u64 {
        const { assert!((Self::Other as u32) < u64::BITS) };
        1 << self as u32
    }
}

/// Returns a perfect hash of the known names: the length and three lower-case letters. One full comparison confirms a
/// match.
const fn fingerprint(token: &[u8]) -> u32 {
    let [first, .., last] = *token else { return 0 };
    u32::from_le_bytes([token.len() as u8, first, token[token.len() / 2], last]) | 0x2020_2000
}
