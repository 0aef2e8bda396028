//! The four private tables that runtimes 10.2 and 11.1 need. Any other is refused, including the
//! one with which newer runtimes check that the driver is NVIDIA's.

use crate::context::{self, Context};
use crate::prelude::*;
use crate::{device, entry, module};

type Destructor = Option<extern "C" fn(usize, usize, usize)>;

/// A value that a runtime keeps in a context.
struct Stored {
    context: Context,
    key: usize,
    value: usize,
    destructor: Destructor,
}

static STORED: Mutex<Vec<Stored>> = Mutex::new(Vec::new());

pub fn run_destructors(context: Context) {
    let take_next = || {
        let mut all = lock(&STORED);
        all.iter()
            .position(|stored| stored.context == context)
            .map(|index| all.remove(index))
    };
    while let Some(stored) = take_next() {
        if let Some(destructor) = stored.destructor {
            destructor(context.handle(), stored.key, stored.value);
        }
    }
}

extern "C" fn succeed() -> i32 {
    0
}

extern "C" fn load(out: Out<usize>, image: usize) -> i32 {
    to_code(module::load(out, image))
}

extern "C" fn load_image_first(image: usize, out: Out<usize>) -> i32 {
    load(out, image)
}

extern "C" fn primary_context(out: Out<usize>, ordinal: i32) -> i32 {
    to_code(device::get(ordinal).and_then(|device| out.set(device.primary().handle())))
}

extern "C" fn zeroed_words<const COUNT: usize>(buffer: Out<usize>, count: Out<usize>) {
    buffer.offer(vec![0_u32; COUNT].leak().as_mut_ptr() as usize);
    count.offer(COUNT);
}

fn in_context(handle: usize, action: impl FnOnce(Context, &mut Vec<Stored>) -> Status) -> i32 {
    let context = entry::initialised().and_then(|()| context::find_or_bound(handle));
    to_code(context.and_then(|context| action(context, &mut lock(&STORED))))
}

extern "C" fn put(context: usize, key: usize, value: usize, destructor: Destructor) -> i32 {
    in_context(context, |context, all| {
        all.insert(
            0,
            Stored {
                context,
                key,
                value,
                destructor,
            },
        );
        Ok(())
    })
}

extern "C" fn delete(context: usize, key: usize) -> i32 {
    in_context(context, |context, all| {
        all.retain(|stored| stored.context != context || stored.key != key);
        Ok(())
    })
}

extern "C" fn get(out: Out<usize>, context: usize, key: usize) -> i32 {
    in_context(context, |context, all| {
        out.set(
            all.iter()
                .find(|stored| stored.context == context && stored.key == key)
                .ok_or(INVALID_HANDLE)?
                .value,
        )
    })
}

/// Slot 0 holds the table's size unless `slots` fills it.
fn table(length: usize, slots: &[(usize, *const ())]) -> Vec<usize> {
    let mut table = vec![succeed as *const () as usize; length];
    table[0] = length * size_of::<usize>();
    for &(index, function) in slots {
        table[index] = function as usize;
    }
    table
}

fn tables() -> [([u8; 4], Vec<usize>); 4] {
    [
        (
            [0x6b, 0xd5, 0xfb, 0x6c],
            table(
                13,
                &[
                    (1, load as _),
                    (2, primary_context as _),
                    (6, load as _),
                    (8, load_image_first as _),
                ],
            ),
        ),
        (
            [0xa0, 0x94, 0x79, 0x8c],
            table(
                7,
                &[(2, zeroed_words::<1024> as _), (6, zeroed_words::<14> as _)],
            ),
        ),
        ([0x42, 0xd8, 0x5a, 0x81], table(4, &[])),
        (
            [0xc6, 0x93, 0x33, 0x6e],
            table(4, &[(0, put as _), (1, delete as _), (2, get as _)]),
        ),
    ]
}

entry_points! {
    anytime [cuGetExportTable 3000] (out: Out<usize>, id: In<[u8; 4]>) {
        static TABLES: OnceLock<[([u8; 4], Vec<usize>); 4]> = OnceLock::new();
        let id = id.get()?;
        let found = TABLES.get_or_init(tables).iter().find(|(prefix, _)| *prefix == id);
        out.set(found.map_or(0, |(_, table)| table.as_ptr() as usize))?;
        require(found.is_some(), INVALID_VALUE)
    }
}
