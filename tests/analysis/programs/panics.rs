// Prints the frames of this file that are on the stack at each call of mark().
#[no_mangle]
#[inline(never)]
fn mark(stack: &str) {
    println!("{}", stack);
}

// After a call, it keeps the compiler from making a tail call of it.
#[inline(always)]
fn keep_frame() {
    unsafe { std::arch::asm!("") }
}

struct Guard(&'static str);

impl Drop for Guard {
    fn drop(&mut self) {
        mark(self.0);
        keep_frame();
    }
}

#[no_mangle]
#[inline(never)]
fn own_inner() {
    let _guard = Guard("own_catcher;own_outer;own_inner");
    if std::env::args().count() < 9 {
        panic!("on purpose");
    }
}

#[no_mangle]
#[inline(never)]
fn own_outer() {
    let _guard = Guard("own_catcher;own_outer");
    own_inner();
}

#[no_mangle]
#[inline(never)]
fn own_catcher() {
    for _ in 0..3 {
        assert!(std::panic::catch_unwind(own_outer).is_err());
        mark("own_catcher");
    }
    keep_frame();
}

fn main() {
    own_catcher();
}
