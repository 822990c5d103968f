// Matching class names to what the user types.

export const normalizeName = (name) => name.normalize("NFC").toLowerCase().replace(/[\s_]+/g, " ").trim();

const removeAccents = (text) => text.normalize("NFD").replace(/\p{Mn}/gu, "");

/** The classes that contain every word of `query`: an exact match first, then prefixes, then the rest. */
export function searchClasses(classes, query) {
  const key = normalizeName(query);
  const words = removeAccents(key).split(" ");
  const getRank = ({ name }) => {
    const nameKey = normalizeName(name);
    return [name === query.trim(), nameKey === key, nameKey.startsWith(key), true].indexOf(true);
  };
  return classes
    .filter(({ name }) => words.every((word) => removeAccents(normalizeName(name)).includes(word)))
    .toSorted((first, second) => getRank(first) - getRank(second));
}
