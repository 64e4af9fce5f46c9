//! Choosing what to seal: what a jail shares with the host, and must not read or change.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};

use super::placeholder::Placeholder;
use super::seal::{Kind, Seal, Upkeep};
use super::view::View;
use super::{furnishing, hazards};
use crate::launch::Plan;
use crate::launch::trail::{Trail, is_below};

/// Refuses a layout that no seal could make safe.
pub(super) fn check(plan: &Plan, view: &View) -> anyhow::Result<()> {
    let hidden: Vec<_> = plan.files.secret.iter().map(|path| Trail::of(path).end).collect();
    for folder in &hidden {
        ensure!(
            !plan.workdir.starts_with(folder),
            "the working folder lies in {}, which a jail hides",
            folder.display()
        );
    }
    // SQLite makes and trusts files beside a store, so only its whole folder can be sealed.
    if let Some(store) = plan.files.store.as_ref().map(|store| Trail::of(store).end) {
        ensure!(
            !view.is_shared(&store) || is_below(&store, &hidden),
            "the store {} lies where the agent could reach it: move it to the state folder",
            store.display()
        );
    }
    Ok(())
}

/// The seals, outermost first.
pub(super) fn seals(plan: &Plan, view: &View) -> anyhow::Result<(Vec<Seal>, Vec<Placeholder>)> {
    check(plan, view)?;
    let (files, mut guard) = (&plan.files, Guard { plan, view, seals: BTreeSet::new() });
    let mut placeholders = Vec::new();
    for floor in &files.floors {
        let place = Trail::of(floor).end;
        if guard.could_write(&place) && place.parent().is_some_and(Path::is_dir) {
            placeholders.extend(
                Placeholder::hold(&place)
                    .with_context(|| format!("cannot guard {}", place.display()))?,
            );
        }
        guard.add(floor, Kind::Freeze, Upkeep::Vital);
    }
    for (paths, kind) in [(&files.read_only, Kind::Freeze), (&files.secret, Kind::Hide)] {
        for path in paths {
            let end = Trail::of(path).end;
            ensure!(
                end.exists() || !guard.could_write(&end),
                "{} is missing, and the agent could make it",
                path.display()
            );
            guard.add(path, kind, Upkeep::Vital);
        }
    }
    for path in hazards::keys_and_tokens().chain(hazards::kept_from_others()) {
        guard.add(&path, Kind::Hide, Upkeep::Renew);
    }
    hazards::sockets_and_pipes(plan).for_each(|path| guard.add(&path, Kind::Hide, Upkeep::None));
    for (path, _) in furnishing::name_files() {
        guard.add(&path, Kind::Replace, Upkeep::Renew);
    }
    let frozen = hazards::owned_by_root().into_iter().map(|path| Seal {
        path: path.into(),
        kind: Kind::Freeze,
        upkeep: Upkeep::None,
    });
    let in_sight = guard.seals.iter().filter(|seal| !guard.is_within_hidden(Path::new(&seal.path)));
    Ok((in_sight.cloned().chain(frozen).collect(), placeholders))
}

struct Guard<'a> {
    plan: &'a Plan,
    view: &'a View,
    seals: BTreeSet<Seal>,
}

impl Guard<'_> {
    fn add(&mut self, path: &Path, kind: Kind, upkeep: Upkeep) {
        if !path.exists() {
            return;
        }
        let Trail { steps, end, .. } = Trail::of(path);
        let pins: Vec<_> =
            steps.into_iter().filter(|step| *step != end && self.could_write(step)).collect();
        self.seals.extend(pins.into_iter().map(|path| Seal {
            path: path.into(),
            kind: Kind::Pin,
            upkeep,
        }));
        let is_writable = self.could_write(&end) || self.plan.writable.contains(&end);
        if self.view.is_shared(&end) && (kind != Kind::Freeze || is_writable) {
            let upkeep = if is_writable { upkeep } else { upkeep.min(Upkeep::Renew) };
            self.seals.insert(Seal { path: end.into(), kind, upkeep });
        }
    }

    fn could_write(&self, path: &Path) -> bool {
        is_below(path, &self.plan.writable) && self.view.is_shared(path)
    }

    fn is_within_hidden(&self, path: &Path) -> bool {
        self.seals.iter().any(|seal| {
            seal.kind == Kind::Hide && path != seal.path && path.starts_with(&seal.path)
        })
    }
}
