// The page's fragment, which a browser sends to no server: queries with ";" between them, such as
// #server=prices&items=a,b&fields=bid;stream=trades. Each is a board, and any may have a `ticket`.

function queries() {
  return location.hash.slice(1).split(";").map((text) => new URLSearchParams(text));
}

export function boardsInAddress() {
  return queries().filter((query) => query.has("server") || query.has("stream"));
}

/** @param {URLSearchParams[]} boards */
export function putBoardsInAddress(boards) {
  const fragment = boards.join(";").replaceAll("%2C", ",");
  history.replaceState(null, "", fragment ? `#${fragment}` : location.pathname + location.search);
}

/** Returns the ticket, if there is one, and takes it out of the address and the tab's history. */
export function takeTicketFromAddress() {
  const ticket = queries().find((query) => query.has("ticket"))?.get("ticket");
  if (typeof ticket !== "string") return undefined;
  const boards = boardsInAddress();
  boards.forEach((query) => query.delete("ticket"));
  putBoardsInAddress(boards);
  return ticket;
}
