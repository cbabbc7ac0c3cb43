// Numbers and times as people read them. Times are in the browser's zone; a bare date is the scope's own.

export const whole = (number) => Math.round(number).toLocaleString("en");

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export const money = (amount) => `$${amount.toFixed(amount && amount < 0.1 ? 4 : 2)}`;

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(Math.max(size, 1)) / 3), 4);
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function dates(options) {
  const { format } = new Intl.DateTimeFormat("en-GB", options);
  return (time) => format(new Date(time));
}

export const date = dates({ dateStyle: "medium" });
export const moment = dates({ dateStyle: "medium", timeStyle: "short" });
export const clock = dates({ timeStyle: "medium" });
export const minute = dates({ timeStyle: "short" });
export const monthDay = dates({ month: "short", day: "numeric" });
export const day = dates({ weekday: "short", month: "short", day: "numeric", year: "numeric", timeZone: "UTC" });

export function week(key) {
  const [year, number] = key.split("-W").map(Number);
  const monday = 4 - ((new Date(Date.UTC(year, 0, 4)).getUTCDay() + 6) % 7) + (number - 1) * 7;
  const span = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });
  return span.formatRange(Date.UTC(year, 0, monday), Date.UTC(year, 0, monday + 6));
}

export const fromNow = (time) =>
  new Intl.RelativeTimeFormat("en", { numeric: "auto" }).format(
    Math.round((new Date(time) - Date.now()) / 864e5),
    "day",
  );
