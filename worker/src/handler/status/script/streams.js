// The table of TCP and UDP streams.

function streamRows(now, then, millis) {
  return Object.entries(now.streams ?? {}).map(([name, stream]) => {
    const open = sum(now.workers.map(({ vitals }) => own(vitals.open_sessions ?? {}, name) ?? 0));
    const earlier = own(then.streams ?? {}, name);
    const rate = (key) => `${size(((stream[key] - (earlier?.[key] ?? 0)) * 1000) / millis)}/s`;
    return [
      name,
      number(open),
      rate("received"),
      rate("sent"),
      number(responses(stream)),
      number(responses(stream, 400, 500)),
      alarming(responses(stream, 500)),
      size(stream.received),
      size(stream.sent),
    ];
  });
}

addTable({
  id: "streams",
  title: "Streams",
  names: 1,
  heads: ["Stream", "Open", "In", "Out", "Ended", "Refused", "Failed", "Received", "Sent"],
  rows: streamRows,
});
