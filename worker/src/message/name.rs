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
            const ALL: &[Self] = &[$(Self::$variant,)*];

            #[inline]
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Other => "",
                }
            }

            /// Returns the name with the colon and the space that follow it in a field line.
            #[inline]
            pub(super) fn line_start(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!($text, ": "),)*
                    Self::Other => ": ",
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
                    for byte in (0..=255).filter(|byte: &u8| !byte.eq_ignore_ascii_case(&text.as_bytes()[place])) {
                        misspelled[place] = byte;
                        assert_ne!(Name::of(&misspelled), name);
                    }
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

    /// Returns the name that this token spells, in any letter case.
    #[inline(always)]
    pub fn of(token: &[u8]) -> Self {
        let Some(words) = Words::of(token) else { return Self::Other };
        let name = TABLE.slots[words.slot(TABLE.multiplier)];
        if TABLE.spellings[name as usize].matches(&words) { name } else { Self::Other }
    }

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

const SLOT_BITS: u32 = 9;
/// The bit that a lower-case ASCII letter has and its capital lacks, in each byte of a word.
const CASE_BITS: u64 = 0x2020_2020_2020_2020;

static TABLE: Table = Table::search();

/// A perfect hash table of the known names, which the compiler builds.
struct Table {
    multiplier: u64,
    slots: [Name; 1 << SLOT_BITS],
    /// The spelling of each `Name`, by its discriminant.
    spellings: [Spelling; Name::Other as usize + 1],
}

impl Table {
    /// Tries multipliers until one gives each name a slot of its own.
    const fn search() -> Self {
        let (slots, spellings) = ([Name::Other; _], [Spelling { length: 0, lower_case: [0; 3], case_bits: [0; 3] }; _]);
        let (mut table, mut index) = (Self { multiplier: 0x9e37_79b9_7f4a_7c15, slots, spellings }, 0);
        while index < Name::ALL.len() {
            let name = Name::ALL[index];
            let words = Words::of(name.as_str().as_bytes()).expect("a known name has 2 to 24 bytes");
            table.spellings[index] = Spelling::of(words);
            let slot = &mut table.slots[words.slot(table.multiplier)];
            if let Name::Other = *slot {
                (*slot, index) = (name, index + 1);
            } else {
                (table.multiplier, table.slots, index) =
                    (table.multiplier.wrapping_mul(0x5851_f42d_4c95_7f2d), slots, 0);
            }
        }
        table
    }
}

/// A name of 2 to 24 bytes as three words, which overlap and so cover all of it. Comparing them needs no loop.
#[derive(Clone, Copy)]
struct Words {
    length: usize,
    words: [u64; 3],
}

impl Words {
    #[inline]
    const fn of(name: &[u8]) -> Option<Self> {
        let words = if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
            let middle = match name.split_at(8).1.first_chunk() {
                Some(_) if name.len() > 24 => return None,
                Some(middle) => u64::from_le_bytes(*middle),
                None => 0,
            };
            [u64::from_le_bytes(*first), middle, u64::from_le_bytes(*last)]
        } else if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
            [u32::from_le_bytes(*first) as u64, 0, u32::from_le_bytes(*last) as u64]
        } else if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
            [u16::from_le_bytes(*first) as u64, 0, u16::from_le_bytes(*last) as u64]
        } else {
            return None;
        };
        Some(Self { length: name.len(), words })
    }

    /// Multiplicative hashing, the same for any letter case.
    #[inline]
    const fn slot(&self, multiplier: u64) -> usize {
        let key = (self.words[0] | CASE_BITS).rotate_left(13).wrapping_add(self.words[2] | CASE_BITS);
        (key.wrapping_add(self.length as u64).wrapping_mul(multiplier) >> (u64::BITS - SLOT_BITS)) as usize
    }
}

/// A known name, prepared for a comparison that ignores the case of its letters.
#[derive(Clone, Copy)]
struct Spelling {
    length: usize,
    lower_case: [u64; 3],
    /// The case bit of each byte that is a letter.
    case_bits: [u64; 3],
}

impl Spelling {
    /// The letters of a known name are its bytes with bit 6.
    const fn of(Words { length, words: [a, b, c] }: Words) -> Self {
        let case_bits = [a >> 1 & CASE_BITS, b >> 1 & CASE_BITS, c >> 1 & CASE_BITS];
        Self { length, lower_case: [a | case_bits[0], b | case_bits[1], c | case_bits[2]], case_bits }
    }

    #[inline]
    fn matches(&self, other: &Words) -> bool {
        let is_same = |index: usize| other.words[index] | self.case_bits[index] == self.lower_case[index];
        self.length == other.length && is_same(0) && is_same(1) && is_same(2)
    }
}
