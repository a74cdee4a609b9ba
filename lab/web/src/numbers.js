// Reads the numbers that lab/views/src/timeline/numbers.rs wrote.

export class NumberReader {
  /**
   * @param {string} bytes
   * @param {number} position
   */
  constructor(bytes, position) {
    this.bytes = bytes;
    this.position = position;
  }

  next() {
    for (let number = 0, scale = 1; ; scale *= 128) {
      const byte = this.bytes.charCodeAt(this.position++);
      number += (byte & 127) * scale;
      if (!(byte >= 128)) return number;
    }
  }

  nextSigned() {
    const folded = this.next();
    return folded % 2 ? -(folded + 1) / 2 : folded / 2;
  }
}
