// The table of certificates.

// The server's clock, in milliseconds since 1970. The browser's may be wrong.
const serverTime = (now) => now.time * 1000;
const isUnusable = (now, { not_after }) => not_after === null || not_after * 1000 < serverTime(now);
const isInTrouble = (now, certificate) => certificate.last_error !== null || isUnusable(now, certificate);

function expiry(now, { not_after }) {
  if (not_after === null) return ["none yet", "dot bad"];
  const left = not_after * 1000 - serverTime(now);
  const date = new Date(not_after * 1000).toISOString().slice(0, 10);
  return left < 0 ? [`${date}, expired`, "dot bad"] : [`${date}, in ${age(left)}`, "dot good"];
}

function renewal(now, { renew_at }) {
  if (renew_at === null) return "–";
  const left = renew_at * 1000 - serverTime(now);
  return left > 0 ? `in ${age(left)}` : "now";
}

// Those in trouble come first, and then those that expire soonest.
function certificateRows(now) {
  const order = (a, b) => isInTrouble(now, b) - isInTrouble(now, a) || a.not_after - b.not_after;
  return [...(now.certificates ?? [])].sort(order).map((certificate) => [
    certificate.name,
    certificate.issuer,
    expiry(now, certificate),
    renewal(now, certificate),
    [certificate.last_error ?? "", "bad prose"],
  ]);
}

addTable({
  id: "certificates",
  title: "Certificates",
  names: 5,
  heads: ["Name", "Issuer", "Expires", "Next renewal", "Last error"],
  rows: certificateRows,
});

checks.push((now) => {
  const count = (now.certificates ?? []).filter((certificate) => isInTrouble(now, certificate)).length;
  return count > 0 && `${counted(count, "certificate")} in trouble`;
});
