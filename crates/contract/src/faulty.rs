//! An executor with a fault put around it, and books of its memory that are kept from outside.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    rc::Rc,
};

use bytes::Bytes;
use futures::FutureExt;
use pitchin_core::{Profile, operation::Operation};
use pitchin_device::{
    Completion, Device, DeviceError, Dispatch, Fence, NotSubmitted, Region, Sample, Submission,
};
use pitchin_kernel::{Rewritten, Target};

/// Something that goes wrong once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `compile` panics.
    CompilePanics,
    /// The first allocation finds no memory.
    FirstCommitFails,
    /// An allocation finds none right after another has succeeded.
    CommitFailsHalfway,
    /// `allocate` panics.
    AllocatePanics,
    /// A submission goes wrong.
    At(Moment, Mishap),
}

/// Which submission goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// One that fills a shared buffer.
    Sharing,
    /// The first of a batch.
    FirstRound,
    /// A later one, which only a GPU gets.
    LaterRound,
}

/// How it goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// It is not submitted, for want of memory.
    OutOfMemory,
    /// Its fence fails.
    Failed,
    /// Its fence is indeterminate.
    Indeterminate,
    /// So it is, and the device cannot be drained.
    DrainFails,
    /// So it is, and `drain` panics.
    DrainPanics,
    /// `submit` panics after it has queued the work.
    SubmitPanics,
    /// Its fence panics.
    FencePanics,
    /// The device is lost with it.
    Lost,
    /// None of it is done, and it reports success. Reads give what the last of their size gave, as
    /// a reused buffer would, or else zeroes.
    FalseSuccess,
    /// It succeeds, with a bit flipped in each byte of its first read. Only a self-test sees that.
    Miscomputes,
}

/// What all the devices that are opened one after another have done.
#[derive(Debug, Default)]
pub struct Books {
    /// The fault that has yet to strike.
    pub fault: Cell<Option<Fault>>,
    /// How many devices were opened.
    pub opened: Cell<u32>,
    /// How many kernels they compiled.
    pub compiled: Cell<u32>,
    /// How many buffers they allocated.
    pub allocated: Cell<u64>,
    /// How many of those were freed while a device might have been using them.
    pub freed_in_doubt: Cell<u32>,
    live: RefCell<HashSet<u64>>,
    in_doubt: RefCell<HashSet<u64>>,
    condemned: RefCell<HashSet<u64>>,
}

impl Books {
    /// The buffers that are not freed, apart from those of devices that could not be drained.
    pub fn outstanding(&self) -> usize {
        self.live.borrow().difference(&self.condemned.borrow()).count()
    }

    fn strikes(&self, fault: Fault) -> bool {
        let strikes = self.fault.get() == Some(fault);
        self.fault.update(|armed| armed.filter(|_| !strikes));
        strikes
    }
}

/// The executor `D`, which suffers the [fault](Books::fault) that its books name.
pub struct Faulty<D> {
    inner: D,
    books: Rc<Books>,
    /// What has struck, if it outlasts its submission.
    lasting: Option<Mishap>,
    /// Every buffer that it has allocated.
    own: Vec<u64>,
    has_just_allocated: bool,
    last_reads: Rc<RefCell<Vec<Bytes>>>,
}

/// A buffer that is on the books.
pub struct Counted<B> {
    inner: B,
    id: u64,
    books: Rc<Books>,
}

impl<B> Drop for Counted<B> {
    fn drop(&mut self) {
        self.books.live.borrow_mut().remove(&self.id);
        let is_in_doubt = self.books.in_doubt.borrow().contains(&self.id);
        self.books.freed_in_doubt.update(|count| count + u32::from(is_in_doubt));
    }
}

/// Unwinds as a panic does, and prints nothing.
fn panic_on_purpose() -> ! {
    std::panic::resume_unwind(Box::new("on purpose"))
}

fn lost() -> DeviceError {
    DeviceError::Lost("on purpose".into())
}

fn region<'a, D: Device>(own: &Region<'a, Faulty<D>>) -> Region<'a, D> {
    Region { buffer: &own.buffer.inner, bytes: own.bytes.clone() }
}

impl<D: Device> Faulty<D> {
    /// Puts `inner` on the books.
    pub fn new(inner: D, books: Rc<Books>) -> Self {
        books.opened.update(|count| count + 1);
        let (lasting, own, has_just_allocated, last_reads) = Default::default();
        Self { inner, books, lasting, own, has_just_allocated, last_reads }
    }

    fn mishap(&self, work: &Submission<'_, Self>) -> Option<Mishap> {
        let now = match (&work.dispatches[..], &work.writes[..]) {
            ([], _) => Moment::Sharing,
            // It writes nothing but its parameters.
            (_, [_]) => Moment::LaterRound,
            _ => Moment::FirstRound,
        };
        let Fault::At(_, mishap) = self.books.fault.get()? else { return None };
        self.books.strikes(Fault::At(now, mishap)).then_some(mishap)
    }

    fn pass_on(&mut self, work: &Submission<'_, Self>) -> Result<Fence, NotSubmitted> {
        let dispatches = work.dispatches.iter().map(|it| Dispatch {
            program: it.program,
            bindings: it.bindings.iter().map(region).collect(),
            workgroups: it.workgroups,
        });
        self.inner.submit(&Submission {
            job: work.job,
            cores: work.cores,
            shared: work.shared.iter().map(region).collect(),
            writes: work.writes.iter().map(|(own, bytes)| (region(own), bytes.clone())).collect(),
            clears: work.clears.iter().map(region).collect(),
            dispatches: dispatches.collect(),
            sequence: work.sequence,
            cuts: work.cuts,
            reads: work.reads.iter().map(region).collect(),
            timeout: work.timeout,
            stop: work.stop.clone(),
        })
    }

    fn stale_reads(&self, work: &Submission<'_, Self>) -> Vec<Bytes> {
        let last = self.last_reads.borrow();
        let reads = work.reads.iter().enumerate().map(|(position, Region { bytes, .. })| {
            let len = (bytes.end - bytes.start) as usize;
            let stale = last.get(position).filter(|stale| stale.len() == len);
            stale.cloned().unwrap_or_else(|| vec![0; len].into())
        });
        reads.collect()
    }
}

impl<D: Device> Device for Faulty<D> {
    type Program = D::Program;
    type Buffer = Counted<D::Buffer>;

    const TARGET: Target = D::TARGET;

    fn profile(&self) -> Profile {
        self.inner.profile()
    }

    fn operations(&self) -> Option<Vec<Sample>> {
        self.inner.operations()
    }

    fn cores(&self) -> usize {
        self.inner.cores()
    }

    async fn compile(
        &mut self,
        kernel: &Rewritten,
        operation: Option<&Operation>,
    ) -> Result<Self::Program, DeviceError> {
        if self.books.strikes(Fault::CompilePanics) {
            panic_on_purpose();
        }
        self.books.compiled.update(|count| count + 1);
        self.inner.compile(kernel, operation).await
    }

    async fn allocate(&mut self, bytes: u64) -> Result<Self::Buffer, DeviceError> {
        let (books, is_halfway) = (&self.books, std::mem::take(&mut self.has_just_allocated));
        if books.strikes(Fault::AllocatePanics) {
            panic_on_purpose();
        }
        if books.strikes(Fault::FirstCommitFails)
            || (is_halfway && books.strikes(Fault::CommitFailsHalfway))
        {
            return Err(DeviceError::OutOfMemory);
        }
        let (inner, id) = (self.inner.allocate(bytes).await?, books.allocated.get());
        books.allocated.set(id + 1);
        books.live.borrow_mut().insert(id);
        self.own.push(id);
        self.has_just_allocated = true;
        Ok(Counted { inner, id, books: books.clone() })
    }

    fn submit(&mut self, work: &Submission<'_, Self>) -> Result<Fence, NotSubmitted> {
        use Mishap::*;
        self.has_just_allocated = false;
        if self.lasting.is_some() {
            return Err(NotSubmitted(lost()));
        }
        let mishap = self.mishap(work);
        let fence = match mishap {
            Some(OutOfMemory) => return Err(NotSubmitted(DeviceError::OutOfMemory)),
            Some(FalseSuccess) => {
                let completion = Completion::Succeeded(self.stale_reads(work));
                return Ok(std::future::ready(completion).boxed_local());
            }
            _ => self.pass_on(work)?,
        };
        self.lasting = mishap.filter(|it| matches!(it, Lost | DrainFails | DrainPanics));
        if let Some(Indeterminate | DrainFails | DrainPanics | SubmitPanics | FencePanics) = mishap
        {
            let bound = work.dispatches.iter().flat_map(|dispatch| &dispatch.bindings);
            let used = bound.chain(work.writes.iter().map(|(region, _)| region));
            self.books.in_doubt.borrow_mut().extend(used.map(|region| region.buffer.id));
        }
        if mishap == Some(SubmitPanics) {
            panic_on_purpose();
        }
        let last_reads = self.last_reads.clone();
        let error = DeviceError::Refused("on purpose".into());
        let fence = fence.map(move |completion| match (mishap, completion) {
            (Some(Failed), _) => Completion::Failed(error),
            (Some(Lost), _) => Completion::Failed(lost()),
            (Some(Indeterminate | DrainFails | DrainPanics), _) => Completion::Indeterminate(error),
            (Some(FencePanics), _) => panic_on_purpose(),
            (_, Completion::Succeeded(mut reads)) => {
                if let (Some(Miscomputes), Some(first)) = (mishap, reads.first_mut()) {
                    *first = first.iter().map(|byte| byte ^ 1).collect();
                }
                last_reads.replace(reads.clone());
                Completion::Succeeded(reads)
            }
            (_, completion) => completion,
        });
        Ok(fence.boxed_local())
    }

    async fn drain(&mut self) -> Result<(), DeviceError> {
        if let Some(mishap) = self.lasting {
            self.books.condemned.borrow_mut().extend(&self.own);
            return if mishap == Mishap::DrainPanics { panic_on_purpose() } else { Err(lost()) };
        }
        self.inner.drain().await?;
        self.books.in_doubt.borrow_mut().retain(|id| !self.own.contains(id));
        Ok(())
    }

    fn trim(&mut self) {
        self.inner.trim();
    }
}
