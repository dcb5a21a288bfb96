//! Writes the items of packed collections as bulk strings.

use crate::resp::ReplyBuffer;
use crate::types::Item;

#[inline(always)]
pub fn write_item(reply: &mut ReplyBuffer, item: Item) {
    item.visit_text(|text| reply.write_bulk(text));
}

#[inline(always)]
pub fn write_item_or_null(reply: &mut ReplyBuffer, item: Option<Item>) {
    match item {
        Some(item) => write_item(reply, item),
        None => reply.write_null(),
    }
}
