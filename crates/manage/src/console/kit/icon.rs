//! Line icons, each one path on a grid of 24.

use maud::{Markup, Render, html};

#[derive(Clone, Copy)]
pub enum Icon {
    Check,
    Contrast,
    Edit,
    Exit,
    Gauge,
    Group,
    Info,
    Key,
    Lock,
    Message,
    Node,
    Play,
    Plus,
    Pulse,
    Rewind,
    Scroll,
    Search,
    Send,
    Shield,
    Skip,
    Sliders,
    Split,
    Tag,
    Topic,
    Trash,
    User,
    Warning,
}

impl Icon {
    fn path(self) -> &'static str {
        match self {
            Self::Check => "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M8 12.5l2.8 2.7L16 9.5",
            Self::Contrast => "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M12 3v18M12 8h7M12 12h9M12 16h7",
            Self::Edit => "M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5",
            Self::Exit => "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
            Self::Gauge => "M5 19a9 9 0 1 1 14 0zM12 14l4-5",
            Self::Group => {
                "M6 8a3 3 0 1 0 6 0a3 3 0 1 0-6 0M3 20a6 6 0 0 1 12 0M15.5 5a3 3 0 0 1 0 6M18 14.5q3 1.5 3 5.5"
            }
            Self::Info => "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M12 11v5M12 8v.1",
            Self::Key => "M3 16a4 4 0 1 0 8 0a4 4 0 1 0-8 0M10 13l10-9M17 7l3 3M14 10l2 2",
            Self::Lock => "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3M12 15v1",
            Self::Message => "M3 6h18v13H3zM3 7l9 7 9-7",
            Self::Node => "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.1M8 16.5h.1",
            Self::Play => "M7 5l12 7-12 7z",
            Self::Plus => "M12 5v14M5 12h14",
            Self::Pulse => "M3 12h4l3-7 4 14 3-7h4",
            Self::Rewind => "M4 5v5h5M4.5 10a8 8 0 1 1 .5 5.5",
            Self::Scroll => "M6 3h9l4 4v14H6zM9.5 10h6M9.5 13.5h6M9.5 17h3",
            Self::Search => "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20",
            Self::Send => "M4 4l17 8-17 8 3-8zM7 12h6",
            Self::Shield => "M12 3l8 3v6q0 6.5-8 9q-8-2.5-8-9V6zM9 12l2 2 4-4",
            Self::Skip => "M5 5l10 7-10 7zM19 5v14",
            Self::Sliders => "M4 7h16M4 12h16M4 17h16M9 5v4M16 10v4M8 15v4",
            Self::Split => "M3 12h6l5-6h7M9 12l5 6h7M18 3l3 3-3 3M18 15l3 3-3 3",
            Self::Tag => "M4 4h8l9 9-8 8-9-9zM8.5 8.5h.1",
            Self::Topic => "M12 3.5L21 8l-9 4.5L3 8zM3 12l9 4.5 9-4.5M3 16l9 4.5 9-4.5",
            Self::Trash => "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
            Self::User => "M8 8a4 4 0 1 0 8 0a4 4 0 1 0-8 0M5 21a7 6 0 0 1 14 0",
            Self::Warning => "M12 4l9.5 16h-19zM12 10v4M12 17v.1",
        }
    }
}

impl Render for Icon {
    fn render(&self) -> Markup {
        html! { svg.icon viewBox="0 0 24 24" aria-hidden="true" { path d=(self.path()) {} } }
    }
}
