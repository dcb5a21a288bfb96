//! The command encoder.

use core::fmt::NumBuffer;

use crate::CRLF;

/// Appends `args`, starting with the command name, to `output` as an array of bulk strings.
pub fn encode_command(output: &mut Vec<u8>, args: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: Clone>) {
    let args = args.into_iter();
    write_header(output, b'*', args.clone().count());
    for arg in args {
        let arg = arg.as_ref();
        write_header(output, b'$', arg.len());
        output.extend_from_slice(arg);
        output.extend_from_slice(CRLF);
    }
}

#[inline]
fn write_header(output: &mut Vec<u8>, type_byte: u8, len: usize) {
    output.push(type_byte);
    output.extend_from_slice(len.format_into(&mut NumBuffer::new()).as_bytes());
    output.extend_from_slice(CRLF);
}
