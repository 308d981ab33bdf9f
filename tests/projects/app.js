// The script of a bundled page.

import { about, connect, contribute, local } from "pitchin";
import { VolunteerElement } from "pitchin/element";
import { exercise } from "./job.js";

globalThis.exercise = (setting) => exercise({ about, connect, contribute, local }, setting);
globalThis.isDefined = customElements.get("pitchin-volunteer") === VolunteerElement;
