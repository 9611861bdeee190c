//! A short way to declare protocol buffers: each field is `NUMBER name: TYPE,`.

macro_rules! messages {
    ($($(#[$attribute:meta])* $name:ident { $($fields:tt)* })*) => {
        $(message!([$(#[$attribute])* pub struct $name] [] $($fields)*);)*
    };
}

/// Takes one field at a time, and works out its encoding from its type.
macro_rules! message {
    ([$($head:tt)*] [$($done:tt)*]) => {
        #[derive(Clone, PartialEq, prost::Message)]
        $($head)* { $($done)* }
    };
    (@ $head:tt [$($done:tt)*] $n:tt $field:ident [$($type:tt)*] [$($encoding:tt)*] $($rest:tt)*) => {
        message!($head [$($done)* #[prost($($encoding)*, tag = $n)] pub $field: $($type)*,] $($rest)*);
    };
    ($h:tt $d:tt $n:tt $f:ident: String, $($r:tt)*) => { message!(@ $h $d $n $f [String] [string] $($r)*); };
    ($h:tt $d:tt $n:tt $f:ident: bool, $($r:tt)*) => { message!(@ $h $d $n $f [bool] [bool] $($r)*); };
    ($h:tt $d:tt $n:tt $f:ident: i32, $($r:tt)*) => { message!(@ $h $d $n $f [i32] [int32] $($r)*); };
    ($h:tt $d:tt $n:tt $f:ident: i64, $($r:tt)*) => { message!(@ $h $d $n $f [i64] [int64] $($r)*); };
    ($h:tt $d:tt $n:tt $f:ident: u32, $($r:tt)*) => { message!(@ $h $d $n $f [u32] [uint32] $($r)*); };
    ($h:tt $d:tt $n:tt $f:ident: u64, $($r:tt)*) => { message!(@ $h $d $n $f [u64] [uint64] $($r)*); };
    ($h:tt $d:tt $n:tt $f:ident: Vec<u8>, $($r:tt)*) => { message!(@ $h $d $n $f [Vec<u8>] [bytes] $($r)*); };
    ($h:tt $d:tt $n:tt $f:ident: Vec<i32>, $($r:tt)*) => {
        message!(@ $h $d $n $f [Vec<i32>] [int32, repeated] $($r)*);
    };
    ($h:tt $d:tt $n:tt $f:ident: Vec<i64>, $($r:tt)*) => {
        message!(@ $h $d $n $f [Vec<i64>] [int64, repeated] $($r)*);
    };
    ($h:tt $d:tt $n:tt $f:ident: Vec<String>, $($r:tt)*) => {
        message!(@ $h $d $n $f [Vec<String>] [string, repeated] $($r)*);
    };
    ($h:tt $d:tt $n:tt $f:ident: Vec<$t:ident>, $($r:tt)*) => {
        message!(@ $h $d $n $f [Vec<$t>] [message, repeated] $($r)*);
    };
    ($h:tt $d:tt $n:tt $f:ident: Option<$t:ident>, $($r:tt)*) => {
        message!(@ $h $d $n $f [Option<$t>] [message, optional] $($r)*);
    };
    ($h:tt $d:tt $n:tt $f:ident: Map, $($r:tt)*) => {
        message!(@ $h $d $n $f [std::collections::BTreeMap<String, String>] [btree_map = "string, string"] $($r)*);
    };
    ($h:tt $d:tt $n:tt $f:ident: enum $t:ident, $($r:tt)*) => {
        message!(@ $h $d $n $f [i32] [enumeration($t)] $($r)*);
    };
}

macro_rules! enumerations {
    ($($name:ident { $($variants:tt)* })*) => {
        $(
            #[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
            #[repr(i32)]
            pub enum $name { $($variants)* }
        )*
    };
}

pub(crate) use enumerations;
pub(crate) use message;
pub(crate) use messages;
