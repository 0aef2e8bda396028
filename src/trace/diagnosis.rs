//! The verdict on a failure.

records! {
    pub struct Diagnosis {
        pub cause: Cause,
        pub certainty: Certainty,
        /// The cause, in one sentence.
        pub summary: String,
        /// The facts that conflict.
        pub evidence: Vec<Evidence>,
        pub fix: String,
        /// The tempting step that would change nothing.
        pub wont_help: Option<String>,
    }

    /// One fact, as a row of the report.
    pub struct Evidence {
        /// One word of at most 8 letters, such as `has` or `mask`.
        pub label: String,
        pub text: String,
    }
}

choices! {
    pub enum Certainty {
        Proven,
        Likely,
        #[default]
        Unknown,
    }

    pub enum Cause {
        GpuTooNew,
        GpuTooOld,
        BuiltForOtherGpu,
        PtxTooNew,
        ToolkitMismatch,
        OrdinalRenumbered,
        OrdinalIsGlobalRank,
        OneGpuPerTask,
        OrdinalOutOfRange,
        MaskSetTooLate,
        MaskInvalid,
        UnsupportedOnDevice,
        NoDriver,
        NoDevice,
        DriverTooOld,
        StubDriver,
        DriverMismatch,
        DriverNotReady,
        LibraryMissing,
        LibraryClash,
        UsedAfterFork,
        DeviceBusy,
        RanksShareGpu,
        NoContext,
        ContextDestroyed,
        HandleOfOtherDevice,
        CaptureBroken,
        IndexOverflow,
        DeviceAssert,
        PointerOnOtherDevice,
        HostPointer,
        UseAfterFree,
        MisalignedPointer,
        LaunchShape,
        TooManyRegisters,
        SharedMemoryTooLarge,
        OutOfMemory,
        StaleError,
        Hardware,
        Hang,
        /// Also stands for a cause added by a later version.
        #[default]
        #[serde(other)]
        Unknown,
    }
}
