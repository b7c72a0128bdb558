//! The part of XLA's C interface for custom calls that we use, as `xla/ffi/api/c_api.h` in jaxlib declares it.
//!
//! XLA only ever adds fields at a struct's end, so one that XLA makes is declared up to the last that we read.

use std::ffi::{CString, c_char, c_int, c_void};
use std::{ptr, slice};

use abaca_program::List;

/// The version of that header which these declarations follow.
const VERSION: [c_int; 2] = [0, 3];
const METADATA_EXTENSION: c_int = 1;
const INSTANTIATE: c_int = 0;
const ERROR_CODE_UNKNOWN: c_int = 2;

/// An error that XLA owns.
pub type Status = *mut c_void;

/// How each struct begins.
#[repr(C)]
struct Header {
    size: usize,
    extension: *mut Extension,
}

impl Header {
    const fn of<T>() -> Self {
        Self { size: size_of::<T>(), extension: ptr::null_mut() }
    }
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: c_int,
    next: *mut Extension,
    /// Only an extension of the kind `METADATA_EXTENSION` has this.
    metadata: *mut Metadata,
}

#[repr(C)]
struct Version(Header, [c_int; 2]);

#[repr(C)]
struct Metadata {
    size: usize,
    version: Version,
    traits: u32,
    state_type: i64,
}

#[repr(C)]
struct Api {
    header: Header,
    version: Version,
    internal: *const c_void,
    create_error: unsafe extern "C" fn(*mut NewError) -> Status,
    unused: [*const c_void; 6],
    set_state: unsafe extern "C" fn(*mut State) -> Status,
    get_state: unsafe extern "C" fn(*mut State) -> Status,
}

#[repr(C)]
struct NewError {
    header: Header,
    message: *const c_char,
    code: c_int,
}

#[repr(C)]
struct State {
    header: Header,
    context: *mut c_void,
    stage: c_int,
    ty: *mut i64,
    state: *mut c_void,
}

/// What XLA must know of a state's type.
#[repr(C)]
pub struct TypeInfo {
    header: Header,
    drop: unsafe extern "C" fn(*mut c_void),
}

// SAFETY: its one pointer is null.
unsafe impl Sync for TypeInfo {}

impl TypeInfo {
    pub const fn new(drop: unsafe extern "C" fn(*mut c_void)) -> Self {
        Self { header: Header::of::<Self>(), drop }
    }
}

#[repr(C)]
struct Buffer {
    header: Header,
    dtype: c_int,
    data: *mut u8,
    rank: i64,
    extents: *const i64,
}

#[repr(C)]
struct Buffers {
    header: Header,
    len: i64,
    kinds: *const c_int,
    buffers: *const &'static Buffer,
}

#[repr(C)]
struct Attributes {
    header: Header,
    len: i64,
    kinds: *const c_int,
    names: *const c_void,
    values: *const &'static Scalar,
}

#[repr(C)]
struct Scalar {
    dtype: c_int,
    value: *const u64,
}

/// One call of a handler. Only XLA makes one, so its pointers are valid for as long as it is borrowed.
#[repr(C)]
pub struct CallFrame {
    header: Header,
    api: &'static Api,
    context: *mut c_void,
    stage: c_int,
    arguments: Buffers,
    results: Buffers,
    attributes: Attributes,
}

impl CallFrame {
    /// Answers XLA if it has called only to ask for the handler's version and the type of its state.
    pub fn answer_query(&self, state_type: i64) -> bool {
        let extension = self.header.extension;
        // SAFETY: every extension has a kind, and one of this kind points to metadata for us to fill.
        unsafe {
            let is_query = !extension.is_null() && (*extension).kind == METADATA_EXTENSION;
            if is_query {
                let metadata = (*extension).metadata;
                (*metadata).version = Version(Header::of::<Version>(), VERSION);
                ((*metadata).traits, (*metadata).state_type) = (0, state_type);
            }
            is_query
        }
    }

    pub fn error(&self, message: &str) -> Status {
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        let mut error = NewError {
            header: Header::of::<NewError>(),
            message: message.as_ptr(),
            code: ERROR_CODE_UNKNOWN,
        };
        // SAFETY: XLA copies the message before it returns.
        unsafe { (self.api.create_error)(&mut error) }
    }

    /// The call's attribute.
    ///
    /// # Safety
    /// It has one, an integer of 64 bits.
    pub unsafe fn attribute(&self) -> u64 {
        // SAFETY: an attribute that is an integer is a `Scalar`.
        unsafe { *(*self.attributes.values).value }
    }

    fn state_arguments(&self, ty: *mut i64, state: *mut c_void) -> State {
        State { header: Header::of::<State>(), context: self.context, stage: INSTANTIATE, ty, state }
    }

    /// Gives the executable a state, which it drops with itself.
    ///
    /// # Safety
    /// `ty` was registered with a [`TypeInfo`] that drops such a state.
    pub unsafe fn set_state(&self, mut ty: i64, state: *mut c_void) -> Status {
        // SAFETY: the context is this call's, and XLA only reads `ty`.
        unsafe { (self.api.set_state)(&mut self.state_arguments(&mut ty, state)) }
    }

    pub fn state(&self, mut ty: i64) -> Result<*mut c_void, Status> {
        let mut arguments = self.state_arguments(&mut ty, ptr::null_mut());
        // SAFETY: as in `set_state`.
        let status = unsafe { (self.api.get_state)(&mut arguments) };
        if status.is_null() { Ok(arguments.state) } else { Err(status) }
    }

    /// The bytes of the arguments and of the results.
    ///
    /// # Safety
    /// The sizes are theirs, and the call declares no result to share an argument's memory.
    pub unsafe fn buffers(&mut self, [taken, given]: &[Vec<usize>; 2]) -> (List<&[u8]>, List<&mut [u8]>) {
        // SAFETY: until the handler returns, XLA changes no argument, and touches no result.
        unsafe {
            (
                self.arguments.each(taken).map(|(start, len)| slice::from_raw_parts(start, len)).collect(),
                self.results.each(given).map(|(start, len)| slice::from_raw_parts_mut(start, len)).collect(),
            )
        }
    }
}

impl Buffers {
    fn each(&self, sizes: &[usize]) -> impl Iterator<Item = (*mut u8, usize)> {
        (0..self.len as usize).zip(sizes).map(|(position, &len)| match len {
            // XLA's pointer to no bytes may be null.
            0 => (ptr::dangling_mut::<u64>().cast(), 0),
            // SAFETY: `position` is below the length of the list.
            _ => (unsafe { (*self.buffers.add(position)).data }, len),
        })
    }
}
