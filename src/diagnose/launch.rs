//! A launch that asked for more than the device or the kernel allows.

use super::case::{Case, proven_if, verdict};
use super::words::number;
use crate::cuda::error::{
    INVALID_CLUSTER_SIZE, INVALID_CONFIGURATION, INVALID_VALUE, LAUNCH_OUT_OF_RESOURCES,
};
use crate::trace::{Cause, Certainty, Device, Diagnosis, KernelLimits, Launch, Trigger};

const COOPERATIVE_LAUNCH_TOO_LARGE: i32 = 720;
const NEVER_RAN: &str =
    "synchronising won't help: the kernel never ran, so its output is unwritten";

/// A launch that was refused for what it asked. The runtime and the driver use different codes for
/// the same mistake, so the numbers decide.
struct Refusal<'a> {
    launch: &'a Launch,
    device: Device,
    kernel: KernelLimits,
}

impl<'a> Refusal<'a> {
    fn of(case: &Case<'a>) -> Option<Self> {
        let codes = [
            INVALID_VALUE,
            INVALID_CONFIGURATION,
            LAUNCH_OUT_OF_RESOURCES,
            COOPERATIVE_LAUNCH_TOO_LARGE,
            INVALID_CLUSTER_SIZE,
        ];
        if case.failure.trigger != Trigger::FailedLaunch || !codes.contains(&case.code()) {
            return None;
        }
        Some(Self {
            // A graph's nodes were checked when it was built, and their shapes may not be known.
            launch: case.culprit().filter(|launch| !launch.in_graph)?,
            device: case.device().cloned().unwrap_or_default(),
            kernel: case.failure.facts.kernel_limits.clone().unwrap_or_default(),
        })
    }

    fn threads(&self) -> u128 {
        self.launch.block.into_iter().map(u128::from).product()
    }

    fn over_kernel_threads(&self) -> Option<u32> {
        let limit = self.kernel.max_threads_per_block;
        limit.filter(|&limit| self.threads() > limit.into())
    }

    /// The registers that a block takes, and the limit, if it is over. A thread's are handed out
    /// in eights, and warps in fours.
    fn over_registers(&self) -> Option<(u128, u32)> {
        let each = u128::from(self.kernel.registers_per_thread?).next_multiple_of(8);
        let taken = each.saturating_mul(self.threads().next_multiple_of(4 * 32));
        let limit = self.device.registers_per_block?;
        (taken > limit.into()).then_some((taken, limit))
    }
}

pub fn shape(case: &Case) -> Option<Diagnosis> {
    let refusal = Refusal::of(case)?;
    let found = bad_dimension(&refusal).or_else(|| too_many_threads(case, &refusal));
    let found = found.or_else(|| bad_cluster(case, refusal.launch));
    let found = found.or_else(|| {
        (case.code() == COOPERATIVE_LAUNCH_TOO_LARGE).then(|| {
            bad_shape("a cooperative launch has more blocks than the GPU can run at once".into())
                .fix("size the grid with cudaOccupancyMaxActiveBlocksPerMultiprocessor")
        })
    });
    Some(found?.wont_help(NEVER_RAN))
}

fn bad_shape(summary: String) -> Diagnosis {
    verdict(Cause::LaunchShape, Certainty::Proven, summary)
}

fn bad_dimension(refusal: &Refusal) -> Option<Diagnosis> {
    let parts = [
        ("grid", refusal.launch.grid, refusal.device.max_grid),
        ("block", refusal.launch.block, refusal.device.max_block),
    ];
    let mut dimensions = parts.into_iter().flat_map(|(part, sizes, limits)| {
        (0..3).map(move |axis| (part, axis, sizes[axis], limits.map(|limits| limits[axis])))
    });
    let (part, axis, size, limit) = dimensions
        .find(|&(_, _, size, limit)| size == 0 || limit.is_some_and(|limit| size > limit))?;
    let name = format!("{part}.{}", ["x", "y", "z"][axis]);
    let (summary, fix) = match (size, part, axis) {
        (0, ..) => (
            format!("the launch has {name} = 0"),
            "skip the launch when the input is empty, and round up when dividing it into blocks",
        ),
        _ => (
            format!("the launch's {name} is over this GPU's limit"),
            match (part, axis) {
                ("grid", 0) => "check the size for overflow or a negative value, or split the work",
                ("grid", _) => "use a smaller batch, or put the large dimension in grid.x",
                _ => "use smaller blocks, and more of them",
            },
        ),
    };
    let range = limit.map_or("at least 1".into(), |it| format!("1 to {}", number(it)));
    Some(
        bad_shape(summary)
            .row("asked", format!("{name} = {}", number(size)))
            .row("limit", range)
            .fix(fix),
    )
}

fn bad_cluster(case: &Case, launch: &Launch) -> Option<Diagnosis> {
    /// Any GPU that has clusters takes this many blocks in one.
    const PORTABLE_BLOCKS: u128 = 8;
    if case.code() != INVALID_CLUSTER_SIZE {
        return None;
    }
    let (grid, cluster) = (launch.grid, case.failure.facts.cluster);
    let sizes = cluster.unwrap_or([1; 3]);
    let blocks: u128 = sizes.into_iter().map(u128::from).product();
    let uneven = (0..3).find(|&axis| !grid[axis].is_multiple_of(sizes[axis]));
    let found = match uneven {
        _ if blocks == 0 => bad_shape("the launch's cluster has a dimension of 0".into())
            .fix("set all three of the cluster's dimensions, to 1 where one is not used"),
        Some(axis) => {
            let name = ["x", "y", "z"][axis];
            bad_shape(format!(
                "the launch's grid.{name} is no multiple of its cluster's"
            ))
            .fix(format!(
                "round grid.{name} up to a multiple of {}: the grid counts blocks, not clusters",
                sizes[axis]
            ))
        }
        None if blocks > PORTABLE_BLOCKS => {
            bad_shape("the launch's cluster has too many blocks".into()).fix(
                "keep a cluster to 8 blocks, or set cudaFuncAttributeNonPortableClusterSizeAllowed \
                 on a GPU that takes more",
            )
        }
        None => verdict(
            Cause::LaunchShape,
            Certainty::Likely,
            "the launch's cluster does not suit its grid, its kernel or this GPU",
        )
        .fix(
            "make the grid a multiple of the cluster, match the kernel's __cluster_dims__, and \
             stay within cudaOccupancyMaxPotentialClusterSize",
        ),
    };
    let asked = cluster.map(|[x, y, z]| format!("clusters of {x} x {y} x {z} blocks"));
    Some(found.row_if("asked", asked))
}

fn too_many_threads(case: &Case, refusal: &Refusal) -> Option<Diagnosis> {
    let device_limit = refusal.device.max_threads_per_block;
    let (limit, whose) = match device_limit.filter(|&limit| refusal.threads() > limit.into()) {
        Some(limit) => (limit, "this GPU"),
        None if blames_registers(case, refusal) => return None,
        None => (refusal.over_kernel_threads()?, "the kernel's launch bounds"),
    };
    Some(
        bad_shape(format!("the block has too many threads for {whose}"))
            .row(
                "asked",
                format!("{} threads in a block", number(refusal.threads())),
            )
            .row("limit", number(limit))
            .fix(format!(
                "use blocks of at most {} threads, and more of them",
                number(limit)
            )),
    )
}

fn blames_registers(case: &Case, refusal: &Refusal) -> bool {
    let driver_said_so = case.code() == LAUNCH_OUT_OF_RESOURCES;
    let over_threads = refusal.over_kernel_threads().is_some();
    let countable = refusal
        .kernel
        .registers_per_thread
        .and(refusal.device.registers_per_block);
    match countable {
        Some(_) => refusal.over_registers().is_some() && (driver_said_so || over_threads),
        None => driver_said_so && over_threads,
    }
}

pub fn registers(case: &Case) -> Option<Diagnosis> {
    let refusal = Refusal::of(case).filter(|refusal| blames_registers(case, refusal))?;
    let over = refusal.over_registers();
    let threads = number(refusal.threads());
    let (asked, limit) = match over.zip(refusal.kernel.registers_per_thread) {
        Some(((taken, limit), each)) => (
            format!(
                "{each} registers x {threads} threads, allotted as {}",
                number(taken)
            ),
            Some(format!("{} registers in a block", number(limit))),
        ),
        None => (format!("{threads} threads in a block"), None),
    };
    let smaller = match refusal.over_kernel_threads() {
        Some(most) => format!("use blocks of at most {most} threads"),
        None => "use smaller blocks".into(),
    };
    let summary = "the kernel needs too many registers for a block of this size";
    // The driver's own limit for the kernel outweighs our count.
    let driver_allows =
        refusal.kernel.max_threads_per_block.is_some() && refusal.over_kernel_threads().is_none();
    Some(
        verdict(
            Cause::TooManyRegisters,
            proven_if(over.is_some() && !driver_allows),
            summary,
        )
        .row("asked", asked)
        .row_if("limit", limit)
        .fix(format!(
            "{smaller}, or compile the kernel with __launch_bounds__({})",
            refusal.threads()
        ))
        .wont_help(NEVER_RAN),
    )
}

pub fn shared_memory(case: &Case) -> Option<Diagnosis> {
    let Refusal {
        launch,
        device,
        kernel,
    } = Refusal::of(case)?;
    let dynamic = launch.shared_bytes;
    let fixed = u64::from(kernel.static_shared_bytes.unwrap_or(0));
    let total = dynamic.saturating_add(fixed);
    let most = device
        .shared_bytes_per_block_opt_in
        .max(device.shared_bytes_per_block);
    // A program that opts in once, on its first GPU, has not done so on the next.
    let place = match case.trace.devices.len() {
        0 | 1 => "",
        _ => ", on each GPU that runs it",
    };
    let opt_in = format!(
        "call cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, {dynamic}) \
         before the launch{place}"
    );
    let smaller = match i32::try_from(dynamic) {
        Ok(_) => "use smaller tiles or fewer stages, or a kernel that was tuned for this GPU",
        Err(_) => "check the size for overflow or a negative value",
    };
    let known_most = most.filter(|_| device.shared_bytes_per_block_opt_in.is_some());
    let (limit, fix, proven) = match (known_most, kernel.max_dynamic_shared_bytes) {
        (Some(most), _) if total > most.into() => (
            format!("{} bytes in a block on this GPU", number(most)),
            smaller.into(),
            true,
        ),
        (_, Some(allowed)) if dynamic > allowed.into() => (
            format!(
                "{} dynamic bytes, until the kernel opts in to more",
                number(allowed)
            ),
            opt_in,
            true,
        ),
        // Whether the kernel opted in is not known.
        (_, None) if case.code() == INVALID_VALUE => {
            let usual = device
                .shared_bytes_per_block
                .filter(|&usual| total > usual.into())?;
            let limit = format!("{} bytes, unless the kernel opts in to more", number(usual));
            (limit, opt_in, false)
        }
        _ => return None,
    };
    let asked = match fixed {
        0 => format!("{} bytes", number(dynamic)),
        _ => format!(
            "{} dynamic and {} static bytes",
            number(dynamic),
            number(fixed)
        ),
    };
    let summary = "the launch asks for more shared memory than a block may have";
    Some(
        verdict(Cause::SharedMemoryTooLarge, proven_if(proven), summary)
            .row("asked", asked)
            .row("limit", limit)
            .fix(fix)
            .wont_help("freeing GPU memory won't help: shared memory is on the chip"),
    )
}

#[cfg(test)]
mod tests {
    use crate::diagnose::fixtures::*;
    use crate::trace::Cause::*;
    use crate::trace::Certainty::{Likely, Proven};
    use crate::trace::KernelLimits;

    fn shaped(code: i32, grid: [u32; 3], block: [u32; 3]) -> Scene {
        let mut scene = Scene::launch(code, named("k"));
        (
            scene.failure.suspects[0].grid,
            scene.failure.suspects[0].block,
        ) = (grid, block);
        scene
    }

    fn limited(code: i32, threads: u32, registers: u32, most_threads: u32) -> Scene {
        let mut scene = shaped(code, [1; 3], [threads, 1, 1]);
        scene.failure.facts.kernel_limits = Some(KernelLimits {
            registers_per_thread: Some(registers),
            max_threads_per_block: Some(most_threads),
            static_shared_bytes: Some(1024),
            max_dynamic_shared_bytes: Some(48128),
        });
        scene
    }

    #[test]
    fn a_bad_dimension_is_set_beside_its_limit_under_either_code() {
        for code in [1, 9] {
            let verdict = shaped(code, [1, 65536, 1], [32, 1, 1]).verdict();
            assert_eq!(verdict.cause, LaunchShape);
            assert_eq!(row(&verdict, "asked"), "grid.y = 65,536");
            assert_eq!(row(&verdict, "limit"), "1 to 65,535");
            assert_eq!(shaped(code, [0, 1, 1], [1; 3]).cause(), LaunchShape);
            assert_eq!(shaped(code, [1; 3], [64, 32, 1]).cause(), LaunchShape);
            assert_eq!(shaped(code, [1; 3], [u32::MAX; 3]).cause(), LaunchShape);
            assert_eq!(shaped(code, [1, 65535, 1], [1024, 1, 1]).cause(), Unknown);
        }
    }

    #[test]
    fn registers_are_told_from_launch_bounds() {
        let scene = limited(701, 1024, 72, 896);
        assert_eq!(scene.judged(), (TooManyRegisters, Proven));
        assert!(scene.verdict().fix.contains("at most 896 threads"));
        assert_eq!(limited(701, 800, 80, 768).cause(), TooManyRegisters);
        assert_eq!(limited(701, 512, 32, 256).cause(), LaunchShape);
        assert_eq!(limited(701, 1024, 64, 1024).cause(), Unknown);
    }

    #[test]
    fn opting_in_is_advised_only_where_the_gpu_has_the_memory() {
        let asking = |bytes| {
            let mut scene = limited(1, 32, 32, 1024);
            scene.failure.suspects[0].shared_bytes = bytes;
            scene
        };
        assert_eq!(asking(48128).cause(), Unknown);
        assert_eq!(asking(48129).judged(), (SharedMemoryTooLarge, Proven));
        assert!(asking(65536).verdict().fix.contains("cudaFuncSetAttribute"));
        assert!(asking(101_376).verdict().fix.contains("smaller tiles"));

        let mut unknown_kernel = asking(65536);
        unknown_kernel.failure.facts.kernel_limits = None;
        assert_eq!(unknown_kernel.judged(), (SharedMemoryTooLarge, Likely));
    }

    #[test]
    fn a_count_of_registers_that_the_driver_contradicts_is_no_proof() {
        assert_eq!(
            limited(701, 1024, 72, 1024).judged(),
            (TooManyRegisters, Likely)
        );
    }

    #[test]
    fn the_shared_memory_fix_allows_for_several_gpus_and_for_overflow() {
        let mut scene = limited(1, 32, 32, 1024).gpus(2, 86);
        scene.failure.suspects[0].shared_bytes = 65536;
        assert!(scene.verdict().fix.ends_with("on each GPU that runs it"));
        scene.failure.suspects[0].shared_bytes = u64::from(-4i32 as u32);
        assert!(scene.verdict().fix.contains("overflow"));
    }
}
