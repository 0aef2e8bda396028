//! A failure in the terms of the program's model.

records! {
    /// Where in the model a launch was made, and on what. It never holds a tensor's values.
    pub struct Model {
        /// From the outermost running module, such as `transformer.wpe`. Empty for that one itself.
        pub module_path: String,
        /// Empty when no module or layer was running.
        pub module_class: String,
        /// The class is PyTorch's or Paddle's own, so its name is public.
        pub is_framework_class: bool,
        /// The function that was called, or `[]` for a subscript. Empty when not known.
        pub operation: String,
        /// Those of the operation's tensors that the program had a name for.
        pub tensors: Vec<Tensor>,
        /// What the operation's indices or labels have to stay below.
        pub bound: Option<Bound>,
    }

    pub struct Tensor {
        /// The variable or parameter that held it.
        pub name: String,
        pub shape: Vec<u64>,
        /// Such as `float32`.
        pub dtype: String,
        /// Such as `cuda:0`.
        pub device: String,
    }

    pub struct Bound {
        pub counts: Counted,
        /// Of the tensor that is indexed, from 0.
        pub dimension: u32,
        pub size: u64,
    }
}

choices! {
    /// What an operation's indices count.
    pub enum Counted {
        /// Of an embedding table.
        Rows,
        /// Of a loss.
        Classes,
        /// Along any other dimension. Also stands for a kind added by a later version.
        #[default]
        #[serde(other)]
        Elements,
    }
}
