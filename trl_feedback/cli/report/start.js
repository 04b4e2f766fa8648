// Draws the page. The controls and the selection are kept in its history entry, so Back and Reload return to them.

const CONTROLS = [...document.querySelectorAll(".bar input, .bar select, #legend .run")];
const heldIn = (control) => (control.type === "checkbox" ? "checked" : "value");

function remember() {
  const controls = Object.fromEntries(CONTROLS.map((control) => [control.id, control[heldIn(control)]]));
  history.replaceState({ controls, selection }, "");
}

function restore({ controls }) {
  for (const control of CONTROLS) {
    const value = controls[control.id];
    const isOffered = !control.options || [...control.options].some((option) => option.value === value && !option.disabled);
    if (value !== undefined && isOffered) control[heldIn(control)] = value;
  }
}

function drawShownRuns() {
  drawLegend();
  drawSettings(shownArms());
  drawCurves();
  drawEvaluations(shownArms());
}

if (history.state) restore(history.state);
drawShownRuns();
byId("legend").addEventListener("input", drawShownRuns);
chooseRun(history.state?.selection);
byId("skip").addEventListener("click", (event) => {
  event.preventDefault();
  (byId("list").querySelector("[tabindex='0']") ?? byId("run")).focus();
});
for (const kind of ["input", "click"]) addEventListener(kind, remember);
