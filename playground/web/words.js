// A command line as words, and back, by the rules of the POSIX shell for quotes.

/** An error in what the user typed. */
export class UsageError extends Error {}

/** One token: blanks or a comment, an operator, or a part of a word, which may be quoted in three ways. */
const TOKEN =
  /(\s+|\\\n|(?<=^|\s)#.*)|([|>])|'([^']*)'|"((?:[^"\\$`]|\\[^])*)"|\\([^])|([^\s'"\\|><;&$`()]+)/y;

/**
 * Splits `COMMAND | COMMAND > FILE`. Nothing is expanded.
 * @param {string} line
 * @returns {{ commands: string[][], file?: string }}
 */
export function parse(line) {
  /** @type {string[][]} */
  const commands = [[]];
  /** @type {string[] | undefined} */
  let target;
  let isInWord = false;
  for (let at = 0; at < line.length; at = TOKEN.lastIndex) {
    TOKEN.lastIndex = at;
    const [token, blank, operator, single, double, escaped, plain] = TOKEN.exec(line) ?? [];
    if (token === undefined || (operator && target)) {
      const what = `'"`.includes(line[at]) ? "a quote that is not closed, or holds a $" : `\`${line[at]}\``;
      throw new UsageError(`the playground cannot read ${what}, at column ${at + 1}`);
    }
    const words = target ?? commands[commands.length - 1];
    if (operator === "|") commands.push([]);
    else if (operator === ">") target = [];
    else if (!blank) {
      const text = single ?? double?.replace(/\\(["\\$`])/g, "$1") ?? escaped ?? plain;
      words.push((isInWord ? words.pop() : "") + text);
    }
    isInWord = !blank && !operator;
  }
  if (commands.some((words) => words.length === 0)) throw new UsageError("a command is missing");
  if (target && target.length !== 1) throw new UsageError("`>` takes one file");
  return { commands, file: target?.[0] };
}

/**
 * The words of the first command, or none if the line cannot be read.
 * @param {string} line
 */
export function firstCommand(line) {
  try {
    return parse(line).commands[0];
  } catch {
    return [];
  }
}

/** @param {string[]} words */
export function join(words) {
  const quote = (/** @type {string} */ word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return words.map(quote).join(" ");
}
