//! Whole numbers in few bytes: seven bits a byte, low bits first. `web/src/numbers.js` reads them back.

#[derive(Clone, Default)]
pub struct Numbers(pub Vec<u8>);

impl Numbers {
    pub fn push(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    /// The sign becomes the lowest bit.
    pub fn push_signed(&mut self, number: i64) {
        self.push((number << 1 ^ number >> 63) as u64);
    }
}
