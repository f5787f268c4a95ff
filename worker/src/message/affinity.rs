//! State that is kept with a client connection from one request to the next.

use std::{
    any::Any,
    cell::{Cell, OnceCell},
    rc::Rc,
};

/// A slot that lives as long as a client connection. The upstream layer keeps there the connections that belong to
/// this client alone. Their type is opaque here, since this layer knows no sockets.
///
/// It allocates nothing until it is used, and until then a clone is a slot of its own. So a front that runs one request
/// at a time takes the slot back from each, and one that runs several starts with [`Affinity::shared`].
#[derive(Debug, Clone, Default)]
pub struct Affinity(OnceCell<Rc<Slot>>);

/// The per-connection state that the clones of an `Affinity` share.
#[derive(Debug, Default)]
struct Slot {
    value: OnceCell<Box<dyn Any>>,
    descriptors: Cell<usize>,
}

impl Affinity {
    /// Returns an empty slot that all its clones share.
    pub fn shared() -> Self {
        Self(OnceCell::from(Rc::default()))
    }

    /// How many requests of the connection hold an upstream connection of their own. Returns `None` for a slot that has
    /// not been allocated, since its front runs one request at a time.
    #[inline]
    pub fn descriptors(&self) -> Option<&Cell<usize>> {
        self.0.get().map(|slot| &slot.descriptors)
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.get()?.value.get()?.downcast_ref()
    }

    /// Fills an empty slot with the default. Returns `None` if it holds another type.
    pub fn get_or_default<T: Any + Default>(&self) -> Option<&T> {
        self.0.get_or_init(Rc::default).value.get_or_init(|| Box::<T>::default()).downcast_ref()
    }
}
